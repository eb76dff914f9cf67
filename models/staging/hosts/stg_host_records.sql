-- Grain: one row per host name, resource and span in which they are stated or observed to match.
-- The lowest priority wins: 1 is the hosts file, 2 the agent or Kubernetes, 6 a name in the cloud's
-- inventory, and 7 a polled Name tag. core_period_hosts uses 3 to 5 for names on the bill.
with recorded as (
    select
        name_key, host, valid_from, ingest_number,
        coalesce(is_observed, false) as is_observed,
        -- Kubernetes writes aws:///zone/id, gce://project/zone/name and azure:///subscriptions/...
        regexp_replace(lower(trim(resource_id)), '^(azure://|(aws|gce)://.*/|projects/.*/)', '')
            as stated_key,
        -- A HyperPod node's id is hyperpod-CLUSTER-INSTANCE, and its bill may name either.
        unnest(list_distinct([
            regexp_replace(stated_key, '^hyperpod-(\w+)-i-\w+$', 'cluster/\1'),
            regexp_replace(stated_key, '^hyperpod-\w+-(i-\w+)$', '\1')
        ])) as resource_key,
        coalesce(epoch_ms(coalesce(valid_from, if(is_observed, valid_to, null))), 0) as start_ms,
        coalesce(epoch_ms(coalesce(valid_to, if(is_observed, valid_from, null))), never_ms())
            as end_ms
    from host_records join sources using (source_id) join stg_host_spellings on name = host
    where stated_key <> ''
),
polled_names as (
    select resource_key, start_ms, end_ms, 6 as priority,
        lower(unnest(list_append(host_names, resource_id))) as name
    from stg_instance_spans
    union all
    -- Metrics may call a node by its instance id.
    select resource_key, start_ms, end_ms, 6, resource_key from recorded
    where is_observed and resource_key not in (select name_key from recorded)
    union all
    select resource_key, greatest(span.start_ms, tags.start_ms), least(span.end_ms, tags.end_ms), 7,
        lower(polled_name_tag)
    from stg_instance_spans as span join stg_polled_tags as tags using (resource_key)
    where tags.start_ms <= span.end_ms and span.start_ms < tags.end_ms
),
observations as (
    select {'name_key': name_key, 'resource_key': resource_key, 'priority': priority} as key,
        start_ms, end_ms
    from (
        select name_key, resource_key, 2 as priority, start_ms, end_ms
        from recorded where is_observed
        union all
        -- A cloud knows several names for each machine. Keep only those that other sources use.
        select name_key, resource_key, priority, start_ms, end_ms
        from (select *, unnest([name, short_name(name)]) as name_key from polled_names)
        semi join stg_host_spellings using (name_key)
    )
)
select name_key, resource_key, 1 as priority, is_observed, ingest_number, start_ms, end_ms
from recorded
where not is_observed
-- A later file's dates for the same pair replace an earlier file's.
qualify ingest_number = max(ingest_number) over (partition by lower(host), resource_key, valid_from)
union all
select key.name_key, key.resource_key, key.priority, true, 0, start_ms, end_ms
from join_spans(observations, clock_skew_ms())
