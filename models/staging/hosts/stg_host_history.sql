-- Grain: one row per host that is known from outside the window of the month being built.
-- Empty where all of history is built at once. `stg_month_host_history` has its rows.
select
    null::varchar as host, null::varchar as cluster, null::varchar as gpu_model,
    null::integer[] as sampled_gpus, null::boolean as is_scheduled,
    null::bigint as present_from_ms, null::bigint as present_until_ms
where false
