-- Grain: one row per host, resource, priority and span in which the host may be that resource.
-- An observed match is extended in both directions until the host was seen on another machine. Two
-- matches therefore overlap in the gap between their snapshots, and the bill decides which machine
-- was up.
with records as (
    select record.* exclude (name_key), host
    from stg_host_records as record
    join (select distinct name_key, host from stg_host_names) using (name_key)
),
extended as (
    select
        {'host': host, 'resource_key': resource_key, 'priority': priority} as key,
        least(start_ms, coalesce(max(end_ms) over (
            partition by host, priority order by start_ms
            range between unbounded preceding and 1 preceding
        ), 0)) as start_ms,
        greatest(end_ms, coalesce(min(start_ms) over (
            partition by host, priority order by end_ms desc
            range between unbounded preceding and 1 preceding
        ), never_ms())) as end_ms
    from records
    where is_observed
),
seen as (
    select host, resource_key, priority, min(start_ms) as first_seen_ms, max(end_ms) as last_seen_ms
    from records where is_observed group by all
)
select host, resource_key, priority, ingest_number, start_ms, end_ms,
    start_ms as first_seen_ms, end_ms as last_seen_ms
from records where not is_observed
union all
select host, resource_key, priority, 0, start_ms, end_ms, first_seen_ms, last_seen_ms
from (select unnest(key), start_ms, end_ms from join_spans(extended, 0))
join seen using (host, resource_key, priority)
