-- Grain: one row per interval and workload, with its verdict. The first rule that fits decides.
-- `verdict_share` of the interval gets the verdict, and the rest gets `default_category`.
-- Runs: by host
with judged as (
    select
        gpu_interval.*, is_in_sweep, lost.is_assumed, is_job_mean, mean_util_pct, streak_ms,
        is_job_mean and mean_util_pct < getvariable('idle_util_pct') as is_idle_by_mean,
        is_service and is_dormant is null
            and not (is_job_mean and mean_util_pct = 0 and not is_unused
                and length_ms >= getvariable('dormant_service_ms'))
            as keeps_headroom,
        spare_share,
        signal = 'quiet' and streak_ms >= getvariable('idle_ms') as is_idle,
        phase is distinct from 'stepping' and case signal
            when 'no_traffic'
                then streak_ms >= getvariable('no_traffic_ms') and is_no_traffic_work is not true
            when 'spinning' then streak_ms >= getvariable('hung_ms')
            when 'cool' then streak_ms >= getvariable('hung_ms') and is_cool_work is false
        end or phase = 'steps_stopped' and signal <> 'quiet' as is_hung,
        case
            when not coalesce(spares_dead_time, false) then lost.category
            when phase <> 'stepping' and (is_idle or is_hung) then null
            -- Only the last hour of work is assumed lost, and not the unsampled time after it.
            when phase = 'after_work' and signal is null and lost.is_assumed then null
            when lost.reason = 'diverged' and is_idle then null
            else lost.category
        end as lost_category,
        case
            when lost_category is not null then lost.reason
            when signal is null and not is_job_mean then 'no_telemetry'
            when is_unused and phase is distinct from 'session_idle' or is_unused and is_job_mean
                then 'unused_gpu'
            when is_idle then 'held_idle'
            when is_hung then 'hung'
            when spare_share > 0 then if(is_job_mean, 'low_job_mean', 'too_many_gpus')
            when is_idle_by_mean and length_ms >= getvariable('idle_ms')
                or is_job_mean and mean_util_pct < getvariable('stalled_util_pct')
                    and length_ms >= getvariable('stalled_ms')
                then 'low_job_mean'
            when is_slow and 50 * busy_share < getvariable('stalled_util_pct') then 'stalled'
            when signal in ('quiet', 'low') and slow_ms >= getvariable('stalled_ms') then 'stalled'
        end as reason
    from core_assigned_intervals as gpu_interval
    join core_assignment_facts using (day, workload_id, gpu_id)
    left join core_dormant_intervals using (day, workload_id, gpu_id, start_ms)
    left join core_streaks as streak on streak.day = gpu_interval.day
        and streak.workload_id = gpu_interval.workload_id and streak.gpu_id = gpu_interval.gpu_id
        and streak.start_ms <= gpu_interval.start_ms and gpu_interval.start_ms < streak.end_ms
    left join core_daily_lost_work as lost on lost.day = gpu_interval.day
        and lost.workload_id = gpu_interval.workload_id
        and lost.start_ms <= gpu_interval.start_ms and gpu_interval.start_ms < lost.end_ms
    left join core_run_phases as phases on phases.day = gpu_interval.day
        and phases.workload_id = gpu_interval.workload_id
        and phases.start_ms <= gpu_interval.start_ms and gpu_interval.start_ms < phases.end_ms
)
select
    day, span_id, workload_id, gpu_id, start_ms, end_ms, share, is_inferred,
    case
        when is_job_mean then 'job_mean'
        when signal in ('no_traffic', 'cool') then if(is_hung, 'spinning', 'busy')
        else signal
    end as signal,
    if(is_job_mean, mean_util_pct / 100, busy_share) as busy_share,
    quiet_share, peak_5min_pct, peak_memory_mib, power_w, streak_ms, keeps_headroom,
    (end_ms - start_ms) * 1000 * share as gpu_us,
    reason,
    case
        when lost_category is not null then lost_category
        when reason = 'no_telemetry' then 'unobserved'
        when keeps_headroom then 'headroom'
        when reason = 'low_job_mean' and spare_share > 0 then 'over_provisioning'
        else category_of(reason)
    end as category,
    case
        when reason is null then 0
        when reason in ('too_many_gpus', 'low_job_mean') and spare_share > 0 then spare_share
        when reason = 'stalled' then 1 - judged.busy_share
        when reason = 'low_job_mean' and not is_idle_by_mean then 1 - mean_util_pct / 100
        else 1
    end as verdict_share,
    case
        when lost_category is not null then is_assumed or is_estimated_reason(reason)
        when reason = 'no_telemetry' then false
        else is_inferred or is_job_mean or is_estimated_reason(reason)
    end as is_estimated,
    if(is_in_sweep, 'exploration', 'productive') as default_category,
    is_inferred or is_job_mean as is_default_estimated
from judged
