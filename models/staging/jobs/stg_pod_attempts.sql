-- Grain: one row per attempt of a pod. Each container restart begins a new attempt, and the
-- back-off before it belongs to the previous one. Restarts that no snapshot showed are merged into
-- one attempt.
with starts as (
    select
        pod_uid, container, started_at,
        max(restart_number) as restart_number,
        max(ended_at) as ended_at,
        -- Prefer the most specific outcome: only a poll that read the log knows more than `failed`.
        arg_min(outcome, (outcome <> 'gpu_oom', outcome = 'failed', outcome)) as outcome,
        max(exit_code) as exit_code
    from container_sightings
    group by all
),
paired as (
    select *, lag(starts) over (partition by pod_uid, container order by started_at) as previous
    from starts
),
restarts as (
    select *, restart_number > previous.restart_number + 1 as follows_unseen
    from paired
    where restart_number > 0 or previous.started_at is not null
),
-- Assume that a termination that no snapshot showed had the same cause as the next one seen.
cuts as (
    select
        pod_uid,
        started_at as cut_at,
        if(follows_unseen,
            coalesce(outcome, previous.outcome), coalesce(previous.outcome, outcome)) as outcome,
        if(follows_unseen, null, previous.exit_code) as exit_code
    from restarts
    union all
    select pod_uid, previous.ended_at, previous.outcome, previous.exit_code
    from restarts
    where follows_unseen and previous.ended_at is not null
),
last_starts as (
    select pod_uid, arg_max_null(outcome, (started_at, container)) as last_outcome
    from starts
    group by pod_uid
),
endings as (
    select pod_uid, cut_at, coalesce(min(cuts.outcome), 'unknown') as outcome,
        max(cuts.exit_code) as exit_code
    from cuts join stg_pods using (pod_uid)
    where scheduled_at < cut_at and cut_at <= ended_at
    group by pod_uid, cut_at
    union all
    select pod_uid, ended_at, if(outcome = 'failed' and last_outcome = 'gpu_oom', 'gpu_oom', outcome),
        exit_code
    from stg_pods left join last_starts using (pod_uid)
    where not exists (from cuts where cuts.pod_uid = stg_pods.pod_uid and cut_at = ended_at)
)
select
    source_id, 'kubernetes' as origin, cluster, pod as run_id, pod_uid as raw_id, workload as name,
    "user", team, experiment, sweep, kind, namespace, host, gpu_model, gpu_share,
    queue as "partition", priority_class as qos, hostname as pod_hostname, labels,
    held_gpus as gpu_count,
    created_at as submitted_at,
    lag(cut_at, 1, scheduled_at) over (partition by pod_uid order by cut_at) as started_at,
    greatest(cut_at, scheduled_at) as ended_at,
    endings.outcome,
    endings.exit_code
from endings join stg_pods using (pod_uid)
