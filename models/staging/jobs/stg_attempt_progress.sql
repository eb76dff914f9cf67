-- Grain: one row per attempt with a log or a tracker, with what they show of its last training.
with gathered as (
    select
        attempt_id,
        any_value(columns('^(unit|first_step|diverged_step)$')) filter (is_main),
        max(last_step) filter (counts_alike) as last_step,
        arg_max(columns('^(total_steps|resumed_from_step|save_interval_steps|tokens_per_step)$'),
            (is_main, log_id)) filter (counts_alike),
        bool_or(has_reached_total) filter (counts_alike) as has_reached_total,
        bool_or(columns('^(is_resumed|has_failed_save|is_saving_off)$')) filter (is_last),
        max(save_count) filter (is_last) as save_count,
        any_value(last_save_step) filter (has_main_saves) as last_save_step,
        arg_max(program, (is_last, is_main, log_id, training_number)) as program,
        max(sequel) as sequel,
        any_value(time_slack_ms) filter (is_main) as time_slack_ms,
        arg_min({'kind': ending, 'log_id': log_id, 'is_final': is_ending_final}, (list_position([
            'gpu_oom', 'host_oom', 'preempted', 'node_failure', 'timeout', 'interrupted', 'error',
            'cancelled', 'finished'
        ], ending), not is_ending_final, log_id)) filter (is_last and ending is not null) as ended,
        list(log_id) filter (is_last and has_reached_total and ending is distinct from 'error'
            and ending is distinct from 'gpu_oom') as finished_logs
    from stg_attempt_trainings
    group by attempt_id
),
times as (
    select
        attempt_id,
        min(at_ms) filter (kind = 'step') as first_step_ms,
        max(at_ms) filter (kind = 'step') as last_step_ms,
        arg_max_null(at_ms, (coalesce(step, -1), at_ms)) filter (kind = 'save') as last_save_ms,
        min(at_ms) filter (kind = 'diverged') as diverged_ms
    from stg_attempt_steps
    group by attempt_id
),
earlier as (
    select
        attempt_id,
        count(*) as training_count,
        max(least(end_ms, kept_ms + shift_ms)) filter (not is_last and kept_ms is not null)
            as earlier_kept_ms
    from stg_attempt_trainings,
        lateral (select if(ending = 'finished' or has_reached_total, last_ms,
            list_max([event.logged_ms for event in events if event.kind = 'save'])) as kept_ms)
    where (attempt_id, log_id) in (select (attempt_id, log_id) from stg_attempt_trainings where is_main)
    group by attempt_id
)
select
    gathered.* exclude (ended, finished_logs),
    ended.kind as ending,
    -- An error at the end of stderr was survived if stdout went on to the last step.
    ended.is_final and coalesce(list_contains(finished_logs, ended.log_id), true) as is_ending_final,
    times.* exclude (attempt_id),
    earlier.* exclude (attempt_id)
from gathered
left join times using (attempt_id)
join earlier using (attempt_id)
