-- Grain: one row per host and month of use in which a billed GPU machine may be that host.
-- It only finds which months of the bill bear on a host. `core_period_hosts` decides the match.
with machines as (
    select *, lower(resource_id) as resource_key from stg_bill_resources where is_gpu_use
),
names as (
    select used_in_ms, first_ms, last_ms, lower(unnest(
        [resource_id, split_part(resource_id, '/', -1), name_tag, resource_name]
    )) as name
    from machines
),
matches as (
    select host, used_in_ms, names.first_ms, names.last_ms
    from (select *, unnest([name, short_name(name)]) as name_key from names) as names
    join (select distinct name_key, host from stg_host_names) using (name_key)
    union all
    select host, used_in_ms, first_ms, last_ms
    from (
        select used_in_ms, first_ms, last_ms,
            unnest(match_keys_of(resource_key, resource_name)) as resource_key
        from machines
    )
    join stg_host_matches using (resource_key)
    where start_ms < last_ms and first_ms < end_ms
)
select host, used_in_ms, min(first_ms) as first_ms, max(last_ms) as last_ms
from matches group by all
