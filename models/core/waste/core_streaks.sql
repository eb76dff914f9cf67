-- Grain: that of `core_slow_spans`, with two lengths measured across days: `streak_ms` for the
-- streak of its own signal, and `slow_ms` for the streak of quiet and low together.
with marked as (
    select
        *,
        end_ms - start_ms as length_ms,
        end_ms - sum(length_ms) over (partition by workload_id, gpu_id, signal order by start_ms)
            as streak,
        end_ms - sum(length_ms)
            over (partition by workload_id, gpu_id, signal in ('quiet', 'low') order by start_ms)
            as slow_streak
    from core_slow_spans
)
select
    day, workload_id, gpu_id, start_ms, end_ms,
    capped_length(sum(length_ms)
        over (partition by workload_id, gpu_id, signal, streak)) as streak_ms,
    capped_length(sum(length_ms)
        over (partition by workload_id, gpu_id, signal in ('quiet', 'low'), slow_streak)) as slow_ms
from marked
