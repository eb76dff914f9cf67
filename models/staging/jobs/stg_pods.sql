-- Grain: one row per pod that held GPUs, combining all its snapshots.
-- Every poll lists a running pod again, so an aggregate picks the best snapshot before any sort.
with histories as (
    select pod_uid, max(columns('^(cluster|seen_at)$')), min(scheduled_at) as scheduled_at,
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
        pod_snapshot.* exclude (cluster, labels, seen_at, scheduled_at),
        list_transform(labels, lambda label: string_split(label, '=')) as label_pairs,
        history.cluster, history.scheduled_at, history.seen_at
    from pod_sightings as pod_snapshot
    join histories as history
        on history.pod_uid = pod_snapshot.pod_uid and best_seen_at = pod_snapshot.seen_at
    qualify row_number() over (partition by pod_snapshot.pod_uid order by
        ended_at is not null desc, is_finished desc, outcome = 'running', source_id
    ) = 1
),
-- A label's key counts with or without its prefix: `example.com/team` is `team`.
teams as (
    select pod_uid, arg_min(pair[2], (position, pair[1])) as team
    from (select pod_uid, unnest(label_pairs) as pair from latest),
        unnest(getvariable('team_tag_keys')) with ordinality as wanted (name, position)
    where pair[2] <> ''
        and tag_key(name) in (tag_key(pair[1]), tag_key(split_part(pair[1], '/', -1)))
    group by pod_uid
),
-- Metrics and the agent may have seen a pod after its last snapshot.
later_uses as (
    select latest.pod_uid, epoch_ms(max(span.end_ms)) as used_until
    from latest
    join stg_use_spans as span on span.pod_uid = latest.pod_uid
    group by all
    union all
    select latest.pod_uid, epoch_ms(max(span.end_ms))
    from latest
    join stg_use_spans as span
        on span.namespace = latest.namespace and span.pod = latest.pod and span.pod_uid is null
    where span.start_ms <= epoch_ms(seen_at) + getvariable('work_gap_ms')
        -- Metrics may call its node by another name.
        and (span.host_key = short_name(latest.host)
            or span.host_key not in (select short_name(host) from latest))
    group by all
),
last_listings as (
    select cluster, namespace, max(seen_at) as listed_at from pod_sightings group by all
),
nodes as (
    select host, resource, seen_at, min(gpu_share) as gpu_share, max(gpu_count) as gpu_count,
        max(gpu_model) as gpu_model
    from node_sightings
    group by all
),
gathered as (
    select
        pod.* exclude (label_pairs, gpu_share),
        coalesce(team, pod.namespace) as team,
        coalesce(later.gpu_share, earlier.gpu_share, pod.gpu_share) as gpu_share,
        coalesce(later.gpu_count, earlier.gpu_count) as node_gpus,
        coalesce(later.gpu_model, earlier.gpu_model) as gpu_model,
        used_until,
        greatest(listed_at, whole_listed_at) > pod.seen_at + to_milliseconds(clock_skew_ms())
            as has_vanished,
        lead(pod.scheduled_at) over (
            partition by pod.host, pod.namespace, pod.pod order by pod.scheduled_at, pod.pod_uid
        ) as name_reused_at
    from latest as pod
    left join teams using (pod_uid)
    left join (select pod_uid, max(used_until) as used_until from later_uses group by all)
        using (pod_uid)
    left join last_listings as listing
        on listing.cluster is not distinct from pod.cluster and listing.namespace = pod.namespace
    left join (select cluster, max(seen_at) as whole_listed_at from node_sightings group by all)
        as whole on whole.cluster = pod.cluster
    asof left join nodes as later on later.host = pod.host and later.resource = pod.resource
        and later.seen_at >= pod.scheduled_at
    asof left join nodes as earlier on earlier.host = pod.host and earlier.resource = pod.resource
        and earlier.seen_at < pod.scheduled_at
)
select
    source_id, cluster, pod_uid, namespace, pod, workload, "user", team, experiment, sweep, host,
    gpu_model, created_at, scheduled_at, exit_code,
    -- The user's kind rules beat the kind that the pod's owner suggests: a notebook may be run as a
    -- Deployment.
    if(exists (
        from kind_rules as rule
        where fits(workload, rule.job_name) and fits(gathered."user", rule."user")
            and fits(team, rule.run_team)
    ), null, kind) as kind,
    -- With time-slicing, three replicas on a node with one GPU are shares of that one GPU.
    if(gpu_share < 1, least(gpu_count, node_gpus), gpu_count) as held_gpus,
    least(1, gpu_share * gpu_count / held_gpus) as gpu_share,
    coalesce(ended_at, greatest(
        seen_at, if(used_until > name_reused_at, name_reused_at, used_until)
    )) as ended_at,
    if(outcome = 'running' and has_vanished, 'unknown', outcome) as outcome
from gathered
