-- Grain: one row per month and logged training of an attempt that it may read.
-- Replaces: stg_log_matches
select build_month, log.* exclude (last_seen_ms)
from stg_log_matches as log
join stg_month_extents on start_ms < runs_last_ms and runs_first_ms <= last_seen_ms
