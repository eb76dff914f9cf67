-- Grain: one row per host and job or pod that telemetry saw on its GPUs, but no scheduler's record
-- lists.
with records as (
    select origin, run_id, raw_id, sluid, namespace, short_name(host) as host_key,
        epoch_ms(started_at) as start_ms, coalesce(epoch_ms(ended_at), never_ms()) as end_ms
    from (from stg_job_records union all by name from stg_pod_attempts)
    where origin in ('slurm', 'kubernetes') and gpu_count > 0
        and exists (from stg_use_spans)
),
spans as (select *, (start_ms + end_ms) // 2 as middle_ms from stg_use_spans where is_scheduled),
vague_records as (
    select *, unnest(days_of(start_ms, least(end_ms, (select max(end_ms) from spans)))) as day
    from records
    where origin = 'slurm' and (sluid is null or raw_id is null)
),
labelled_spans as (
    select *, unnest(days_of(start_ms, end_ms)) as day from spans where origin = 'dcgm'
),
record_ids as (
    select origin, host_key, start_ms, end_ms, unnest(if(origin = 'slurm',
        [run_id, raw_id, sluid], [raw_id, namespace || '/' || run_id])) as id
    from records
),
span_ids as (
    select span_id, host_key, start_ms, end_ms,
        unnest([slurm_job_id, pod_uid, if(pod_uid is null, namespace || '/' || pod, null)]) as id
    from spans
),
recorded as (
    select span_id
    from span_ids as span join record_ids as record using (id)
    -- Metrics may call a pod's node by another name, such as its instance id.
    where (coalesce(record.host_key = span.host_key, true) or origin = 'kubernetes'
            and span.host_key not in (select short_name(host) from stg_pods))
        and span.start_ms < record.end_ms + clock_skew_ms()
        and record.start_ms < span.end_ms + clock_skew_ms()
    union all
    -- If the export lacks the SLUID, or an array task's raw id, assume that it is the same job.
    select span_id
    from spans as span
    join vague_records as record on record.host_key = span.host_key and day = middle_ms // day_ms()
        and middle_ms between record.start_ms and record.end_ms
    where if(slurm_job_id like 's%', sluid is null,
        slurm_job_id is not null and raw_id is null and regexp_matches(record.run_id, '[_+]'))
    union all
    -- The agent may know only the uid or SLUID of a job that DCGM's labels already name.
    select span.span_id
    from spans as span
    join labelled_spans as labelled on labelled.host_key = span.host_key
        and labelled.gpu_index = span.gpu_index and day = span.middle_ms // day_ms()
        and labelled.mig_slice is not distinct from span.mig_slice
        and span.middle_ms between labelled.start_ms and labelled.end_ms
    where span.origin = 'agent' and if(
        span.slurm_job_id is null,
        labelled.pod_uid is null and coalesce(span.pod, labelled.pod) = labelled.pod,
        span.slurm_job_id like 's%' and labelled.slurm_job_id is not null
    )
),
unrecorded as (
    select *, {
        'host_key': host_key,
        'origin': if(slurm_job_id is null, 'kubernetes', 'slurm'),
        'id': coalesce(slurm_job_id, pod_uid, concat(namespace || '/', pod))
    } as key
    from spans anti join recorded using (span_id)
),
allocations as (from join_spans(unrecorded, getvariable('work_gap_ms'))),
-- Only a node's snapshot shows that its GPUs are time-sliced.
nodes as (
    select short_name(host) as host_key, max(cluster) as node_cluster,
        arg_max(gpu_share, (seen_at, gpu_share)) filter (resource like '%/gpu%') as unit_share
    from node_sightings
    group by all
),
gathered as (
    select
        allocation.*,
        min(columns('^(source_id|host|cluster|namespace|pod|user|team|experiment)$')),
        list_sort(list(distinct gpu_index::integer)) as gpu_indices,
        list(distinct {'gpu': gpu_index, 'slice': mig_slice, 'share': slice_share}) as units
    from unrecorded as span
    asof join allocations as allocation
        on allocation.key = span.key and allocation.start_ms <= span.start_ms
    group by all
)
select
    source_id, key.origin, host, "user", experiment, gpu_indices,
    if(key.origin = 'slurm', cluster, coalesce(node_cluster, cluster)) as cluster,
    if(key.origin = 'slurm', key.id, coalesce(pod, key.id)) as run_id,
    if(key.origin = 'slurm', null, key.id) as raw_id,
    if(key.origin = 'slurm', null, pod) as name,
    if(key.origin = 'slurm', null, namespace) as namespace,
    coalesce(team, namespace) as team,
    epoch_ms(start_ms) as started_at,
    epoch_ms(end_ms) as ended_at,
    'unknown' as outcome,
    len(gpu_indices) as gpu_count,
    least(1, list_sum([coalesce(unit.share, unit_share, 1) for unit in units]) / len(gpu_indices))
        as gpu_share
from gathered left join nodes on nodes.host_key = key.host_key
