-- Grain: one row per user of a GPU or slice and unbroken span of its use.
-- A job or pod keeps its GPUs between two snapshots, so its short gaps are closed.
with uses as (
    select
        *,
        coalesce(slurm_job_id, pod_uid, pod) is not null as is_scheduled,
        {
            'origin': origin, 'host': host, 'gpu_index': gpu_index, 'mig_slice': mig_slice,
            'mig_profile': mig_profile, 'cluster': cluster, 'slurm_job_id': slurm_job_id,
            'pod_uid': pod_uid, 'namespace': namespace, 'pod': pod, 'run_id': run_id,
            'notebook': notebook, 'user': "user", 'team': team, 'experiment': experiment,
            'pid': if(is_scheduled, null, pid)
        } as workload
    from gpu_uses
    where gpu_index is not null and host is not null and ended_at > started_at
),
workloads as (
    select row_number() over (order by workload) as key, workload, is_scheduled,
        min(source_id) as source_id,
        try_cast(regexp_extract(workload.mig_profile, '(\d)g\.\d+gb', 1) as integer) as units,
        try_cast(regexp_extract(workload.mig_profile, '\dg\.(\d+)gb', 1) as integer) as memory_gb
    from uses
    group by workload, is_scheduled
),
spans as (
    select key, uses.is_scheduled, epoch_ms(started_at) as start_ms, epoch_ms(ended_at) as end_ms
    from uses join workloads on workloads.workload is not distinct from uses.workload
),
allocated as (from spans where is_scheduled),
unallocated as (from spans where not is_scheduled),
joined as (
    from join_spans(allocated, getvariable('work_gap_ms'))
    union all from join_spans(unallocated, clock_skew_ms())
)
select
    row_number() over (order by key, start_ms) as span_id,
    unnest(workload), short_name(workload.host) as host_key, is_scheduled, source_id, start_ms,
    end_ms,
    -- A card has seven compute units. An A30, whose slices have 6 GB a unit, has four.
    units / if(memory_gb = 6 * units, 4, 7) as slice_share
from joined join workloads using (key)
