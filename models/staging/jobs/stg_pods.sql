-- Grain: one row per pod that held GPUs, combining all its snapshots.
with latest as (
    select *, list_transform(labels, lambda label: string_split(label, '=')) as label_pairs
    from stg_pod_snapshots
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
        coalesce(later.gpu_share, earlier.gpu_share) as unit_share,
        gpu_memory_mib is not null and unit_share is null as is_unsized,
        -- With a request for memory, the node's unit is a MiB.
        if(gpu_memory_mib is null, coalesce(unit_share, pod.gpu_share),
            coalesce(nullif(greatest(pod.gpu_share, gpu_memory_mib * unit_share), 0), 1)) as gpu_share,
        coalesce(later.gpu_count, earlier.gpu_count) as node_gpus,
        coalesce(later.gpu_model, earlier.gpu_model) as gpu_model,
        used_until,
        stopped_at,
        stop_outcome,
        lead(pod.scheduled_at) over (
            partition by pod.host, pod.namespace, pod.pod order by pod.scheduled_at, pod.pod_uid
        ) as name_reused_at
    from latest as pod
    left join teams using (pod_uid)
    left join (select pod_uid, max(used_until) as used_until from later_uses group by all)
        using (pod_uid)
    left join stg_pod_stops using (pod_uid)
    asof left join nodes as later on later.host = pod.host and later.resource = pod.resource
        and later.seen_at >= pod.scheduled_at
    asof left join nodes as earlier on earlier.host = pod.host and earlier.resource = pod.resource
        and earlier.seen_at < pod.scheduled_at
)
select
    source_id, cluster, pod_uid, namespace, pod, workload, "user", team, experiment, sweep, host,
    gpu_model, created_at, scheduled_at, exit_code, queue, priority_class, hostname, is_unsized,
    array_to_string(list_concat(labels, namespace_labels, ['namespace=' || namespace]), chr(10))
        as labels,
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
        seen_at, if(outcome = 'unknown', stopped_at, null),
        if(used_until > name_reused_at, name_reused_at, used_until)
    )) as ended_at,
    coalesce(stop_outcome, outcome) as outcome
from gathered
