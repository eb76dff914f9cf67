-- Grain: one row per hold and slice of readings that are its alone: those of its MIG slice, which
-- take the place of the GPU's, or those that a run brought along, which fill in for the GPU's.
-- Promise: the rows of one holder and GPU never overlap.
with matched as (
    select
        lane.day, workload_id, gpu_id, is_mig,
        greatest(lane.start_ms, reading.start_ms) as start_ms,
        least(lane.end_ms, reading.end_ms) as end_ms,
        nullif(signal, 'blank') as signal,
        busy_share, quiet_share, peak_5min_pct, peak_memory_mib
    from (select *, unnest(days_of(start_ms, end_ms)) as day from core_workload_series) as lane
    join core_readings as reading on reading.host = lane.host and reading.gpu_index = lane.gpu_index
        and reading.day = lane.day
        and reading.start_ms < lane.end_ms and lane.start_ms < reading.end_ms
    where coalesce(read_at_ms >= lane.start_ms, true)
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
