-- Grain: one row per deleted pod whose cause or time of stopping an Event, Job or Workload gives.
with pods as (
    select *, unnest(list_append(owners, pod_uid)) as subject
    from stg_pod_snapshots where outcome in ('cancelled', 'unknown')
),
candidates as (
    select pod_uid, stopped_at, stop.outcome
    from pods as pod join pod_stops as stop using (subject)
    where coalesce(stop.cluster = pod.cluster, true) and stopped_at >= scheduled_at
        and if(pod.outcome = 'unknown' and vanished_by is not null,
            -- A Job may go on long after one of its pods has gone.
            stopped_at <= if(stop.outcome in ('completed', 'failed'),
                least(vanished_by, seen_at + interval 15 minutes), vanished_by),
            stop.outcome in ('preempted', 'node_failure', 'timeout')
                and stopped_at <= coalesce(ended_at, seen_at) + to_milliseconds(clock_skew_ms()))
    -- Several reports of one stop come within moments of each other.
    qualify stopped_at <= min(stopped_at) over (partition by pod_uid) + to_milliseconds(clock_skew_ms())
)
select
    pod_uid,
    min(stopped_at) as stopped_at,
    -- A Job also fails when its pod is killed from outside, so `failed` says the least.
    arg_min(outcome, list_position(
        ['preempted', 'node_failure', 'timeout', 'completed', 'unknown', 'failed'], outcome
    )) as stop_outcome
from candidates
group by pod_uid
