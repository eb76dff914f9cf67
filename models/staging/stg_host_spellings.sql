-- Grain: one row per spelling of a host name, with the key that its other spellings share.
-- Case is ignored. A domain is ignored unless two domains share the short name.
-- first_ms and last_ms bound its runs and samples, and are NULL where it has none.
with names as (
    select name, min(priority) as priority, epoch_ms(min(first_at)) as first_ms,
        epoch_ms(max(last_at)) as last_ms
    from (
        select host as name, 1 as priority, started_at as first_at,
            coalesce(ended_at, make_timestamp_ms(never_ms())) as last_at
        from stg_attempt_records
        union all select host, 2, first_at, last_at from sample_series
        union all select host, 3, null, null from host_records
    )
    where name is not null
    group by name
)
select *, if(
    count(distinct lower(name)) filter (lower(name) <> short_name(name))
        over (partition by short_name(name)) <= 1,
    short_name(name), lower(name)
) as name_key
from names
