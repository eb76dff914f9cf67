-- Grain: one row per day, GPU, workload and span with the same signal, verdict and rough
-- utilisation.
-- Runs: by host
with intervals as (
    select
        day, workload_id, gpu_id, start_ms, end_ms, share, is_inferred, signal, busy_share,
        peak_5min_pct, peak_memory_mib, power_w,
        if(reason is null, default_category, category) as category,
        coalesce(reason, 'no_waste_found') as reason
    from core_interval_verdicts
    union all
    select
        day, null, gpu_id, start_ms, end_ms, 1, false, signal, busy_share, peak_5min_pct,
        peak_memory_mib, power_w,
        category_of(reason), reason
    from (
        select *, if(signal = 'quiet' or state in ('node_down', 'drained'),
            coalesce(state, 'unallocated'), 'untracked') as reason
        from core_unassigned_intervals
    )
    where signal is not null and held_share is null
),
marked as (
    select
        *,
        -- One number, since a window over many columns is several times slower.
        hash(gpu_id, workload_id, share, signal, category, reason,
            if(signal = 'busy', floor(busy_share * 4), 0)) as behaviour,
        -- Gaps and islands: end time less running length is constant along back-to-back intervals.
        end_ms - sum(end_ms - start_ms)
            over (partition by behaviour order by start_ms rows unbounded preceding) as streak
    from intervals where is_in_month(start_ms)
)
select
    day, workload_id, gpu_id, share, signal, category, reason, is_inferred, behaviour,
    min(start_ms) as first_ms, max(end_ms) as last_ms,
    sum(round(busy_share * 1e4)::bigint * (end_ms - start_ms))::bigint as busy_bp_ms,
    sum(round(power_w)::bigint * (end_ms - start_ms))::bigint as energy_mj,
    sum(if(power_w > 0, end_ms - start_ms, null))::bigint as powered_ms,
    max(peak_5min_pct) as peak_5min_pct,
    max(peak_memory_mib) as peak_memory_mib
from marked
group by day, workload_id, gpu_id, share, signal, category, reason, is_inferred, behaviour, streak
