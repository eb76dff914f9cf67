-- Grain: one row per month and launch of a polled machine that may be up in its window.
-- Replaces: stg_instance_spans
select build_month, span.* exclude (next_launch_ms, taken_ms) replace (
    least(end_ms, last_ms) as end_ms,
    may_still_run or end_ms >= last_ms as may_still_run
)
from stg_instance_spans as span
join stg_month_extents on start_ms < last_ms and (first_ms <= end_ms or may_still_run)
