-- Grain: one row per spelling of a host name, with the key that its other spellings share.
-- Case is ignored. A domain is ignored unless two domains share the short name.
-- first_ms and last_ms bound its runs and samples, and are NULL where it has none.
-- Metrics may call a node by its address or its exporter's name. Such a name is resolved through
-- the pods that the metrics mention.
with names as (
    select name, min(priority) as priority, epoch_ms(min(first_at)) as first_ms,
        epoch_ms(max(last_at)) as last_ms
    from (
        select host as name, 1 as priority, started_at as first_at,
            coalesce(ended_at, make_timestamp_ms(never_ms())) as last_at
        from stg_attempt_records
        union all select host, 2, first_at, last_at from sample_series
        union all select host, 3, null, null from host_records
        union all select host, 3, null, null from node_states
        union all select host, 3, null, null from unread_requests
    )
    where name is not null
    group by name
),
keyed as (
    select *, if(
        count(distinct lower(name)) filter (lower(name) <> short_name(name))
            over (partition by short_name(name)) <= 1,
        short_name(name), lower(name)
    ) as name_key
    from names
),
other_names as (
    select seen.host as name, min(node.name_key) as node_key
    from gpu_uses as seen
    join stg_pods as pod using (namespace, pod)
    join keyed as node on node.name = pod.host
    where seen.started_at < pod.ended_at and pod.scheduled_at < seen.ended_at
        and coalesce(seen.pod_uid = pod.pod_uid, true)
        and short_name(seen.host) not in (
            select short_name(host) from stg_pods union select short_name(host) from host_records
        )
    group by seen.host
    having count(distinct node.name_key) = 1
)
select name, if(node_key is null, priority, 4) as priority, first_ms, last_ms,
    coalesce(node_key, name_key) as name_key
from keyed left join other_names using (name)
