-- Grain: one row per GPU machine of an earlier month whose disks or transfer are still billed.
-- Empty where all of history is built at once. `stg_month_earlier_gpu_machines` has its rows.
select
    null::varchar as account, null::varchar as machine_key, null::varchar as name_tag,
    null::varchar as machine_name
where false
