-- Grain: one row per cost-bearing attempt, host and GPU on which its processes or labels were seen.
-- mig_slice is set where it used exactly one slice of that GPU.
with uses as (
    select
        names.host, gpu_index::integer as gpu_index, mig_slice, peak_mem_mib,
        epoch_ms(started_at) as start_ms, epoch_ms(ended_at) as end_ms,
        unnest(list_distinct([
            'slurm ' || slurm_job_id, 'kubernetes ' || pod_uid, 'run ' || run_id,
            'kubernetes ' || namespace || '/' || pod
        ])) as known_as
    from gpu_uses join stg_host_names as names on names.name = gpu_uses.host
),
attempts as (
    select
        coalesce(allocation_id, attempt_id) as attempt_id, host, start_ms, end_ms,
        unnest(list_distinct([
            if(is_scheduler(origin), origin, 'run') || ' ' || id
            for id in [run_id, raw_id, sluid, namespace || '/' || run_id]
        ])) as known_as
    from stg_attempt_hosts left join core_nested_runs using (attempt_id)
    where host in (select host from uses)
)
select
    attempt_id, host, gpu_index,
    if(count(distinct mig_slice) = 1, min(mig_slice), null) as mig_slice,
    count(distinct mig_slice) as mig_slices,
    -- Rank by time and memory, since a stray CUDA context on a neighbour's GPU is small or brief.
    row_number() over (partition by attempt_id, host order by
        sum(overlap_ms(uses.start_ms, uses.end_ms, attempts.start_ms, attempts.end_ms)
            * coalesce(peak_mem_mib, 1)::bigint) desc,
        gpu_index
    ) as use_rank
from attempts join uses using (host, known_as)
-- Require an overlap of half the shorter span, since a label lingers for one sample after its job
-- ends.
where overlap_ms(uses.start_ms, uses.end_ms, attempts.start_ms, attempts.end_ms)
    > least(uses.end_ms - uses.start_ms, attempts.end_ms - attempts.start_ms) / 2 - 1
group by attempt_id, host, gpu_index
