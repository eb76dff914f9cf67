-- Kept: for each month
-- Published: by month
with at_midnight as (
    select *,
        last_ms - sum(last_ms - first_ms) over (partition by behaviour order by first_ms) as streak
    from ledger_timeline_spans where first_ms % day_ms() = 0 or last_ms % day_ms() = 0
),
spans as (
    from ledger_timeline_spans where first_ms % day_ms() <> 0 and last_ms % day_ms() <> 0
    union all by name
    select
        workload_id, gpu_id, share, signal, category, reason, is_inferred,
        min(first_ms) as first_ms, max(last_ms) as last_ms, sum(busy_bp_ms)::bigint as busy_bp_ms,
        sum(columns('^(energy_mj|powered_ms)$'))::bigint, max(columns('^peak_'))
    from at_midnight
    group by workload_id, gpu_id, share, signal, category, reason, is_inferred, behaviour, streak
)
select
    month_of(first_ms) as month, attempt_key, host, gpu_id - gpu_id_of(host_id, 0) as gpu_index,
    epoch_ms(first_ms) as started_at, epoch_ms(last_ms) as ended_at,
    share, is_inferred, signal, category, reason, peak_memory_mib,
    energy_mj // powered_ms as mean_power_w,
    if(signal is null, null, busy_bp_ms // (last_ms - first_ms) / 100) as mean_util_pct,
    if(signal is null, null, peak_5min_pct) as peak_5min_util_pct
from spans
join core_hosts on host_id = gpu_id // gpu_id_of(1, 0)
left join core_attempts on attempt_id = workload_id
