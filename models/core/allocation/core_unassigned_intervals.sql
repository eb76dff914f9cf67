-- Grain: one row per piece of which some part is held by no run.
-- Runs: by day
-- Where each holder has a MIG slice that is read, and none is at work unheld, the rest stands empty.
with watched as (
    select gpu_id, start_ms, true as is_watched
    from core_assigned_intervals where has_mig_readings
    group by all
    having bool_and(is_mig) and max(busy_share) >= max(gpu_busy_share) - 0.05
)
select piece.* exclude (is_known_gpu), is_watched is not null as is_watched
from core_intervals as piece left join watched using (gpu_id, start_ms)
where is_known_gpu and coalesce(held_share, 0) < 0.999
