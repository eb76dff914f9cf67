-- Grain: one row per workload and GPU. A workload is an attempt or, on a host with no run records,
-- a stretch of work. Stretches have negative ids, and are not listed in `runs`.
with work as (
    select host_id as key, start_ms, end_ms from core_work_spans
    union all
    -- A SageMaker endpoint holds its GPUs between requests too.
    select host_id, start_ms, end_ms from core_sampled_spans
    where host_id in (select host_id from core_hosts where is_endpoint and not has_runs)
),
stretches as (
    select -row_number() over (order by start_ms, key) as workload_id, key as host_id, start_ms,
        end_ms
    from join_spans(work, getvariable('work_gap_ms') - 1)
),
assignments as (
    select attempt_id as workload_id, host_id, gpu_index, start_ms, end_ms,
        gpu_share * count(*) as share, are_gpus_inferred as is_inferred
    from (select *, unnest(gpu_indices) as gpu_index from core_gpu_requests)
    group by attempt_id, host_id, gpu_index, start_ms, end_ms, gpu_share, are_gpus_inferred
    union all
    select attempt_id, host_id, gpu_index, start_ms, end_ms, share, gpu_index not in used_gpus
    from core_gpu_requests join inferred_gpus using (request_id)
    union all
    select workload_id, host_id, unnest(sampled_gpus), start_ms, end_ms, 1, false
    from stretches join core_hosts using (host_id)
)
select *, gpu_id_of(host_id, gpu_index) as gpu_id from assignments
