-- Grain: one row per cost-bearing attempt and host, with the GPUs where the record names them, or
-- its processes were seen on as many as it held. `used_gpus` are those that they were seen on.
-- Empty without: stg_attempt_hosts
with used as (
    select attempt_id, host, list(gpu_index order by use_rank) as used_gpus,
        flatten(list(repeat([gpu_index], greatest(1, mig_slices)) order by use_rank)) as used_slots
    from core_used_gpus group by all
)
select
    row_number() over (order by start_ms, host_id, attempt_id) as claim_id,
    attempt_id, host_id, origin, start_ms, end_ms, gpu_count, gpu_share, has_one_tenant,
    mean_util_pct, gpu_mean_util_pcts, peak_gpu_mem_mib,
    coalesce(used_gpus[:gpu_count], []) as used_gpus,
    -- A run's own numbering says nothing of the host's.
    if(sample_host is null or host.host is null, gpu_indices, null) as stated_gpus,
    coalesce(len(used_slots) >= gpu_count, false)
        and (stated_gpus is null or coalesce(are_gpus_inferred, false)) as is_pinned,
    case when has_one_tenant then null when is_pinned then list_sort(used_slots[:gpu_count])
        else stated_gpus end as gpu_indices,
    coalesce(are_gpus_inferred, false) and not is_pinned and not has_one_tenant as are_gpus_inferred
from stg_attempt_hosts as held
anti join core_nested_runs using (attempt_id)
left join used using (attempt_id, host)
join core_hosts as host
    on coalesce('host ' || host.host, only_attempt_id::varchar)
        = coalesce('host ' || held.host, attempt_id::varchar)
where end_ms > start_ms and gpu_count > 0
