-- Grain: one row per GPU assignment and slice of the workload's own readings. Readings of its MIG
-- slice replace the GPU's. Readings that the run recorded itself only fill gaps in the GPU's.
-- Promise: the rows of one workload and GPU never overlap.
with matched as (
    select
        series.day, workload_id, gpu_id, is_mig,
        greatest(series.start_ms, reading.start_ms) as start_ms,
        least(series.end_ms, reading.end_ms) as end_ms,
        nullif(signal, 'blank') as signal,
        busy_share, quiet_share, peak_5min_pct, peak_memory_mib, power_w, has_traffic
    from (select *, unnest(days_of(start_ms, end_ms)) as day from core_workload_series) as series
    join core_readings as reading on reading.host = series.host
        and reading.gpu_index = series.gpu_index
        and reading.day = series.day
        and reading.start_ms < series.end_ms and series.start_ms < reading.end_ms
    where coalesce(read_at_ms >= series.start_ms, true)
    qualify is_mig = max(is_mig) over (partition by workload_id, gpu_id)
),
clipped as (
    select * replace (greatest(start_ms, max(end_ms) over (
        partition by workload_id, gpu_id order by start_ms, busy_share desc, matched
        rows between unbounded preceding and 1 preceding
    )) as start_ms)
    from matched
)
from clipped where end_ms > start_ms
