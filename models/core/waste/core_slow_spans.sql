-- Grain: one row per day, workload, GPU and unbroken span of one signal other than `busy`.
-- Runs: by host
with marked as (
    -- Gaps and islands: end time less running length is constant along back-to-back intervals.
    select day, workload_id, gpu_id, signal, start_ms, end_ms,
        end_ms - sum(end_ms - start_ms)
            over (partition by workload_id, gpu_id, signal order by start_ms) as streak
    from core_assigned_intervals
    where signal <> 'busy'
)
select day, workload_id, gpu_id, signal, min(start_ms) as start_ms, max(end_ms) as end_ms
from marked group by day, workload_id, gpu_id, signal, streak
