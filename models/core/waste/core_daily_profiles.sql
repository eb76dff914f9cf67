-- Grain: one row per day, workload and GPU: how much the GPU was used while assigned.
-- Runs: by host
select
    day, workload_id, gpu_id,
    sum(end_ms - start_ms)::bigint as held_ms,
    sum(if(signal is null, 0, end_ms - start_ms))::bigint as sampled_ms,
    -- In whole millionths, so that the sum does not depend on its order.
    sum(if(signal is null, null, round(busy_share * 1e6)::bigint * (end_ms - start_ms)))::bigint
        as busy_ppm_ms,
    sum(end_ms - start_ms) filter (signal = 'low')::bigint as low_ms,
    sum(round(busy_share * 1e6)::bigint * (end_ms - start_ms)) filter (signal = 'low')::bigint
        as low_ppm_ms,
    sum(end_ms - start_ms) filter (signal = 'quiet')::bigint as quiet_ms,
    sum(round(quiet_share * (end_ms - start_ms))::bigint) filter (signal <> 'quiet')::bigint as pause_ms,
    max(if(signal is null, null, peak_5min_pct)) as peak_5min_pct,
    max(peak_memory_mib) as peak_memory_mib
from core_assigned_intervals group by all
