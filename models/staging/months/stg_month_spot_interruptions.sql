-- Grain: one row per month and spot interruption that may have ended one of its runs.
-- Replaces: spot_interruptions
select distinct build_month, provider, resource_id, interrupted_at
from spot_interruptions
join stg_month_extents on epoch_ms(interrupted_at) between runs_first_ms and runs_last_ms - 1
