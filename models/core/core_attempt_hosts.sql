-- Grain: one row per cost-bearing attempt and host, with the GPUs where the record names them.
select
    row_number() over (order by host_id, start_ms, attempt_id) as claim_id,
    attempt_id, host_id, origin, start_ms, end_ms, gpu_count, gpu_share, has_one_tenant,
    if(has_one_tenant, null, gpu_indices) as gpu_indices
from stg_attempt_hosts as held
anti join core_nested_runs using (attempt_id)
join core_hosts as host
    on coalesce('host ' || host.host, only_attempt_id::varchar)
        = coalesce('host ' || held.host, attempt_id::varchar)
where end_ms > start_ms
