-- Grain: one row per slice of a series' sampled time, as `slicing.py` cut it.
-- Runs: as a view
select
    start_ms // day_ms() as day, host, gpu_index, start_ms, end_ms, signal, read_at_ms, is_tail,
    busy_bp_ms / 10000 / (end_ms - start_ms) as busy_share,
    quiet_ms / (end_ms - start_ms) as quiet_share,
    memory_mib_ms / (end_ms - start_ms) as memory_mib,
    nullif(peak_memory_mib, 0) as peak_memory_mib,
    nullif(power_w, 0) as power_w, has_traffic,
    peak_5min_bp / 100 as peak_5min_pct
from slices
