-- Grain: one row per workload, day and span in which the run as a whole bears on a GPU's verdict:
--   stepping       its steps advance, so it is not hung
--   steps_stopped  after the last step of a run that hangs
--   after_work     after the last work of a run that did not complete
--   session_idle   none of an interactive session's GPUs works
-- Promise: the spans of one workload never overlap.
with attempts as (
    select attempt_id, start_ms, end_ms, outcome, kind = 'interactive' as is_session
    from core_attempts where allocation_id is null
),
may_hang as (
    select distinct workload_id as attempt_id from core_assignment_readings
    where signal in ('no_traffic', 'spinning', 'cool')
    union
    select workload_id from core_daily_assignments
    semi join (from core_slices where signal in ('no_traffic', 'spinning', 'cool')) using (gpu_id, day)
),
logged as (
    select progress.*, coalesce(allocation_id, attempt_id) as key, start_ms, end_ms, outcome
    from core_progress as progress join core_attempts using (attempt_id)
    where key in (from may_hang)
),
advances as (
    select key, step.before_ms as start_ms, step.at_ms as end_ms
    from (
        select *, unnest([
            {'before_ms': steps[place].at_ms, 'at_ms': steps[place + 1].at_ms,
                'pause_ms': steps[place + 1].pause_ms}
            for place in range(1, len(steps))
        ]) as step
        from logged where time_slack_ms <= 15 * minute_ms()
    )
    where coalesce(step.pause_ms, step.at_ms - step.before_ms)
        <= greatest(getvariable('no_traffic_ms'), 3 * usual_pause_ms)
    union all
    -- With no clock, all that is known is that it reached its end.
    select key, start_ms, end_ms from logged
    where steps is null and last_step > first_step and outcome = 'completed'
),
session_work as (
    select workload_id as key, start_ms, end_ms from core_workload_slices
    where signal <> 'quiet' and workload_id in (select attempt_id from attempts where is_session)
    union all
    select attempt_id, unnest([0, end_ms]), unnest([start_ms, end_ms]) from attempts where is_session
),
phases as (
    select key as workload_id, 'stepping' as phase, stepping.start_ms,
        least(stepping.end_ms, worked_until_ms) as end_ms
    from join_spans(advances, 0) as stepping left join core_work_ends on attempt_id = key
    where key not in (select attempt_id from attempts where is_session)
    union all
    select attempt_id, if(have_steps_stopped, 'steps_stopped', 'after_work'), worked_until_ms, end_ms
    from core_work_ends semi join (from attempts where not is_session) using (attempt_id)
    union all
    select key, 'session_idle', end_ms, lead(start_ms) over (partition by key order by start_ms)
    from join_spans(session_work, getvariable('idle_ms') - 1)
)
select *, unnest(days_of(start_ms, end_ms)) as day from phases where end_ms > start_ms
