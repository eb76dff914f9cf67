-- Grain: one row per month and row of `stg_node_spans`, cut to the month's window.
-- Replaces: stg_node_spans
select build_month, span.* replace (
    greatest(span.start_ms, first_ms) as start_ms, least(span.end_ms, last_ms) as end_ms
)
from stg_node_spans as span
join stg_month_windows on span.start_ms < last_ms and first_ms <= span.end_ms
