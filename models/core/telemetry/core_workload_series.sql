-- Grain: one row per GPU assignment and series that measures that workload alone: its MIG slice, or
-- readings that the run recorded itself.
with own_series as (
    select
        coalesce(allocation_id, attempt_id) as workload_id, attempt_id, host, sample_host, start_ms,
        end_ms, coalesce(gpu_indices, range(gpu_count)::integer[]) as gpu_indices
    from stg_attempt_hosts left join core_nested_runs using (attempt_id)
    where sample_host is not null
),
-- Assume that runs that overlap inside one allocation use different GPUs of it.
placed as (
    select run.workload_id, run.host, run.sample_host, run.start_ms, run.end_ms, run.gpu_indices,
        coalesce(sum(len(earlier.gpu_indices)), 0) as gpus_taken
    from own_series as run
    left join own_series as earlier on earlier.workload_id = run.workload_id
        and coalesce(earlier.host = run.host, true)
        and (earlier.start_ms, earlier.attempt_id) < (run.start_ms, run.attempt_id)
        and earlier.end_ms > run.start_ms + clock_skew_ms()
    group by all
),
held_gpus as (
    select workload_id, host, list(gpu_id order by gpu_id) as gpu_ids
    from core_gpu_assignments join core_hosts using (host_id) semi join own_series using (workload_id)
    group by all
),
seen_gpus as (
    select host as sample_host, list_sort(list(distinct gpu_index::integer)) as seen_indices
    from sample_series where host in (select sample_host from own_series)
    group by all
),
-- If a tracker saw as many GPUs as its allocation has, they are those GPUs, used by the run or not.
mapped as (
    select placed.* replace (
        if(len(seen_indices) = len(gpu_ids), seen_indices, gpu_indices) as gpu_indices,
        if(len(seen_indices) = len(gpu_ids), 0, gpus_taken) as gpus_taken
    ), gpu_ids
    from placed join held_gpus using (workload_id) left join seen_gpus using (sample_host)
    qualify row_number() over (partition by workload_id, sample_host, start_ms
        order by held_gpus.host is distinct from placed.host, held_gpus.host) = 1
)
select
    workload_id, sample_host as host, start_ms, end_ms, false as is_mig,
    unnest(gpu_indices) as gpu_index,
    unnest([gpu_ids[(gpus_taken::bigint + place) % len(gpu_ids) + 1]
        for place in range(len(gpu_indices))]) as gpu_id
from mapped
union all
select workload_id, host, start_ms, end_ms, true, mig_series_index(assignment.gpu_index, mig_slice),
    gpu_id
from core_gpu_assignments as assignment join core_hosts as machine using (host_id)
join (select attempt_id as workload_id, * from core_used_gpus) using (workload_id, host, gpu_index)
where mig_slice is not null
