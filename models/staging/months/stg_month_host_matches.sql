-- Grain: one row per month and match of one of its hosts to a resource, cut to what it reads.
-- Replaces: stg_host_matches
select build_month, matched.* replace (
    greatest(start_ms, first_ms) as start_ms,
    least(end_ms, last_ms) as end_ms,
    clamp(first_seen_ms, first_ms, last_ms) as first_seen_ms,
    clamp(last_seen_ms, first_ms, last_ms) as last_seen_ms
)
from stg_host_matches as matched
join (select build_month, host from stg_month_hosts) using (host)
join stg_month_extents using (build_month)
where start_ms < last_ms and first_ms < end_ms
