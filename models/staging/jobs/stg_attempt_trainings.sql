-- Grain: one row per attempt, log and training, with what to add to the log's times to get UTC.
with spans as (
    select attempt_id, min(start_ms) as start_ms, max(end_ms) as end_ms
    from stg_attempt_hosts group by attempt_id
),
-- The record that a log was matched to may be another version of the attempt's own. The components
-- of a heterogeneous job share one log.
matched as (
    select attempt_id, log.* exclude (origin, run_id, host, start_ms)
    from stg_log_matches as log
    join stg_attempt_hosts as attempt on attempt.origin = log.origin
        and whole_job_id(attempt.origin, attempt.run_id) = whole_job_id(log.origin, log.run_id)
        and (attempt.run_id <> log.run_id or coalesce(attempt.host = log.host, true))
        and log.start_ms between attempt.start_ms - clock_skew_ms() and attempt.end_ms
    qualify row_number() over (
        partition by log.origin, log.run_id, log.start_ms, log_id, training_number, attempt.run_id
        order by abs(log.start_ms - attempt.start_ms), attempt_id) = 1
),
-- Any shift between these two puts all of the log inside the attempt.
bounded as (
    select
        *,
        start_ms - min(first_ms) over same_clock as least_shift_ms,
        end_ms - max(last_ms) over same_clock as most_shift_ms,
        round_up(least_shift_ms - clock_skew_ms(), day_ms()) as whole_days_ms,
        round_up(least_shift_ms - clock_skew_ms(), hour_ms() // 2) as half_hours_ms
    from matched join spans using (attempt_id)
    window same_clock as (partition by attempt_id, log_id, clock)
),
placed as (
    select
        * exclude (least_shift_ms, most_shift_ms, whole_days_ms, half_hours_ms),
        case
            when clock = 'utc' and first_ms <= end_ms and start_ms <= last_ms then 0
            when clock = 'elapsed' then null
            -- A log's zone is unknown. Take it for the attempt's if that fits, else the zone in
            -- which it begins soonest after the attempt does.
            when whole_days_ms <= most_shift_ms + clock_skew_ms() then whole_days_ms
            when half_hours_ms <= most_shift_ms + clock_skew_ms() then half_hours_ms
        end as clock_shift_ms,
        -- With no clock to go by, assume that it worked to the end, which loses the least work.
        coalesce(clock_shift_ms, most_shift_ms) as shift_ms,
        if(clock_shift_ms is null, greatest(most_shift_ms - least_shift_ms, 0), 0) as time_slack_ms,
        training_number = max(training_number) over (partition by attempt_id, log_id) as is_last
    from bounded
),
-- A job may have several logs: its stdout and stderr, one for each rank, and an event file.
ranked as (
    select *, is_last and row_number() over (partition by attempt_id, is_last order by
        first_step is null, last_step is null, unit = 'epoch', clock is null, clock = 'elapsed',
        last_step desc, log_id) = 1 as is_main
    from placed
),
compared as (
    select *, is_last and coalesce(
        unit = any_value(unit) filter (is_main) over (partition by attempt_id), true) as counts_alike
    from ranked
)
select
    * exclude (clock_shift_ms),
    counts_alike and row_number() over (partition by attempt_id, counts_alike order by
        last_save_step desc nulls last, save_count desc, is_main desc, log_id) = 1 as has_main_saves
from compared
