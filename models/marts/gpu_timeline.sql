with pieces as (
    select
        holder_id, gpu_id, start_ms, end_ms, share, is_inferred, signal, busy_share, peak_5min_pct,
        peak_memory_mib,
        if(reason is null, default_category, category) as category,
        coalesce(reason, 'no_waste_found') as reason
    from core_held_verdicts
    union all
    select
        null, gpu_id, start_ms, end_ms, 1, false, signal, busy_share, peak_5min_pct,
        peak_memory_mib,
        if(signal = 'quiet', 'idle', 'productive'), if(signal = 'quiet', 'unallocated', 'untracked')
    from core_pieces anti join core_held_pieces using (gpu_id, start_ms)
    where signal is not null and is_known_gpu
),
marked as (
    select
        *,
        if(signal = 'busy', floor(busy_share * 4), 0) as band,
        -- Pieces that follow each other with no gap differ from their running length by a constant.
        end_ms - sum(end_ms - start_ms)
            over (partition by gpu_id, holder_id, share, signal, category, reason, band
                order by start_ms) as streak
    from pieces
),
spans as (
    select
        holder_id, gpu_id, share, signal, category, reason, is_inferred,
        min(start_ms) as first_ms, max(end_ms) as last_ms,
        sum(round(busy_share * 1e4)::bigint * (end_ms - start_ms)) // (last_ms - first_ms) / 100
            as mean_util_pct,
        max(peak_5min_pct) as peak_5min_util_pct,
        max(peak_memory_mib) as peak_memory_mib
    from marked
    group by holder_id, gpu_id, share, signal, category, reason, is_inferred, band, streak
)
select
    attempt_key, host, gpu_id - gpu_id_of(host_id, 0) as gpu_index,
    epoch_ms(first_ms) as started_at, epoch_ms(last_ms) as ended_at,
    share, is_inferred, signal, category, reason, peak_memory_mib,
    if(signal is null, null, mean_util_pct) as mean_util_pct,
    if(signal is null, null, peak_5min_util_pct) as peak_5min_util_pct
from spans
join core_hosts on host_id = gpu_id // gpu_id_of(1, 0)
left join core_attempts on attempt_id = holder_id
