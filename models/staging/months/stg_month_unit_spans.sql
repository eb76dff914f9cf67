-- Grain: one row per month and row of `stg_unit_spans` that touches it, or a line that it books.
-- Replaces: stg_unit_spans
select build_month, span.*
from stg_unit_spans as span
join stg_month_windows as month on span.start_ms < last_ms and first_ms < span.end_ms
