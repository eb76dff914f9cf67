-- Grain: one row per month and row of `stg_host_states`, cut to its host's window in that month.
-- Replaces: stg_host_states
select build_month, span.* replace (
    greatest(span.start_ms, first_ms) as start_ms, least(span.end_ms, last_ms) as end_ms
)
from stg_host_states as span
join stg_month_hosts as month
    on month.host = span.host and span.start_ms < last_ms and first_ms < span.end_ms
