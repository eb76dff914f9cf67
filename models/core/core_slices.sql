-- Grain: one row per slice of a GPU's sampled time, as `slicing.py` cut it.
select
    host_id, gpu_index, gpu_id_of(host_id, gpu_index) as gpu_id,
    start_ms, end_ms, signal, read_at_ms, is_tail,
    busy_bp_ms / 10000 / (end_ms - start_ms) as busy_share,
    quiet_ms / (end_ms - start_ms) as quiet_share,
    memory_mib_ms / (end_ms - start_ms) as memory_mib,
    peak_5min_bp / 100 as peak_5min_pct
from slices join core_hosts using (host)
