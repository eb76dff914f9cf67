-- Grain: one row per unfinished attempt that was measured to do no work for its last
-- `idle_minutes` or more, or whose steps stopped while its GPUs read as fully busy.
with attempts as (
    select
        attempt_id, start_ms, end_ms, last_step, usual_pause_ms,
        if(time_slack_ms <= clock_skew_ms(), last_step_ms, null) as stepped_ms,
        -- An earlier pause of that length, such as an evaluation, excuses a silence.
        len(steps) >= 5 and not coalesce(has_reached_total, false) and kind = 'training'
            and end_ms - stepped_ms >= greatest(getvariable('hung_ms'), 3 * longest_pause_ms)
            as is_silent
    from core_attempts left join core_progress using (attempt_id)
    where outcome not in ('completed', 'running')
),
slices as (
    select
        attempt, slice.*,
        max(slice.end_ms) filter (is_work) over (partition by workload_id) as last_work_ms,
        is_silent and slice.start_ms + slice.end_ms > 2 * stepped_ms as is_in_silence
    from core_workload_slices as slice join attempts as attempt on attempt_id = workload_id
),
measured as (
    select
        unnest(any_value(attempt)),
        max(last_work_ms) as last_work_ms,
        sum(end_ms - start_ms) filter (start_ms >= coalesce(last_work_ms, 0))
            / count(distinct gpu_id) as dead_ms,
        coalesce(bool_or(is_work) filter (is_in_silence) and bool_and(not is_work
            or not is_hard_at_work and 100 * busy_share >= getvariable('hung_util_pct'))
            filter (is_in_silence), false) as have_steps_stopped
    from slices group by workload_id
)
select
    attempt_id, have_steps_stopped, end_ms,
    last_work_ms is not null or coalesce(last_step > 0, false) as has_worked,
    if(have_steps_stopped, stepped_ms, greatest(start_ms, last_work_ms, stepped_ms)) as worked_until_ms
from measured
-- With no steps to go by, a run may have worked again while nothing was sampled.
where have_steps_stopped or (stepped_ms is not null or dead_ms >= (end_ms - worked_until_ms) / 2)
    and least(dead_ms, end_ms - worked_until_ms)
        >= least(getvariable('idle_ms'), getvariable('no_traffic_ms'))
    and dead_ms > 0
