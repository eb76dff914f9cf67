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
        min(source_id) as source_id
    from uses
    group by workload, is_scheduled
),
models as (
    select host, max(regexp_replace(gpu_model, ' ?MIG .*', '')) as gpu_model from sample_series group by host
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
    mig_share(concat(gpu_model, ' ', workload.mig_profile)) as slice_share
from joined join workloads using (key)
left join models on models.host = workload.host and workload.mig_profile is not null
