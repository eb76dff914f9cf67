-- Grain: one row per commitment that paid for no usage in the month being built.
-- Empty where all of history is built at once. `stg_month_commitment_history` has its rows.
select null::varchar as commitment_key, null::decimal(38, 0) as gpu_share_units where false
