-- Grain: one row per spelling of a host name, with the one name that the ledger uses for it.
-- Case is ignored. A domain is ignored unless two domains share the short name. Names that the
-- hosts file ties to one resource, and to no other, are one host.
with names as (
    select name, min(priority) as priority
    from (
        select host as name, 1 as priority from stg_attempt_records
        union all select host, 2 from sample_series
        union all select host, 3 from host_records
    )
    where name is not null
    group by name
),
folded as (
    select *, if(
        count(distinct lower(name)) filter (lower(name) <> short_name(name))
            over (partition by short_name(name)) <= 1,
        short_name(name), lower(name)
    ) as name_key
    from names
),
sole_resources as (
    select name_key, min(resource_key) as resource_key
    from folded join stg_host_records on host = name
    group by name_key
    having count(distinct resource_key) = 1 and bool_and(start_ms = 0 and end_ms = never_ms())
)
select
    name,
    name_key,
    first(name) over (
        partition by coalesce('resource ' || resource_key, 'name ' || name_key)
        order by priority, name
    ) as host
from folded left join sole_resources using (name_key)
