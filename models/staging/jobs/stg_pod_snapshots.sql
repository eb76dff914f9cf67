-- Grain: one row per pod that held GPUs: its most telling snapshot, and whether it then vanished.
with histories as (
    select
        pod_uid, min(scheduled_at) as scheduled_at,
        -- Its queue may be known only while its Job is there.
        max(columns('^(cluster|seen_at|queue|priority_class|namespace_labels)$')),
        coalesce(
            max(pod_snapshot.seen_at) filter (ended_at is not null and is_finished),
            max(pod_snapshot.seen_at) filter (ended_at is not null),
            max(pod_snapshot.seen_at) filter (is_finished),
            max(pod_snapshot.seen_at)
        ) as best_seen_at
    from pod_sightings as pod_snapshot group by pod_uid
),
latest as (
    select
        pod_snapshot.* exclude (cluster, seen_at, scheduled_at, queue, priority_class, namespace_labels),
        history.* exclude (pod_uid, best_seen_at)
    from pod_sightings as pod_snapshot
    join histories as history
        on history.pod_uid = pod_snapshot.pod_uid and best_seen_at = pod_snapshot.seen_at
    qualify row_number() over (partition by pod_snapshot.pod_uid order by
        ended_at is not null desc, is_finished desc, outcome = 'running',
        outcome in ('cancelled', 'failed'), owners is null, source_id
    ) = 1
),
listings as (
    select concat_ws('/', cluster, namespace, '@' || host) as scope, cluster is null as is_saved,
        listed_at
    from (
        select cluster, namespace, host, listed_at from pod_listings
        -- Release 0.1.0 stored no listings, so they are inferred from what was listed.
        union all
        select cluster, namespace, null, max(seen_at) - to_milliseconds(clock_skew_ms())
        from pod_sightings where owners is null group by cluster, namespace
        union all
        select cluster, null, null, max(seen_at) - to_milliseconds(clock_skew_ms())
        from node_sightings
        where cluster not in (select cluster from pod_listings where cluster is not null)
            and cluster is not null
        group by cluster
    )
),
-- A saved listing's time may be a guess, so it needs a margin.
unfinished as (
    select
        pod_uid, cluster is null as is_saved,
        seen_at + to_milliseconds(if(is_saved, clock_skew_ms(), 0)) as seen_until,
        unnest([cluster, concat_ws('/', cluster, namespace), '@' || host]) as scope
    from latest where not is_finished
),
vanished as (
    select pod_uid, min(listed_at) as vanished_by
    from unfinished as pod
    asof join listings as listing on listing.scope = pod.scope and listing.is_saved = pod.is_saved
        and listed_at > seen_until
    group by pod_uid
)
select
    latest.* replace (if(outcome = 'running' and vanished_by is not null, 'unknown', outcome) as outcome),
    vanished_by
from latest left join vanished using (pod_uid)
