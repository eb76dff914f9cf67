-- Grain: one row per log or event file that is about no loaded attempt, and one for all past the
-- first twenty.
with logs as (
    select
        log_id,
        bool_or(last_step is not null or ending in ('gpu_oom', 'host_oom')) is true as shows_training
    from stg_logged_trainings
    left join (select training_id, true as is_matched from stg_log_attempts) using (training_id)
    where origin is null
    group by log_id
    having bool_or(is_matched) is null
),
numbered as (
    select *, least(row_number() over (order by not shows_training, log_id), 21) as place from logs
)
select
    'unmatched_log' as kind,
    if(count(*) = 1, parse_filename(min(log_id)), format('{:,} more logs', count(*))) as subject,
    if(count(*) = 1, 'The log ' || min(log_id) || ' belongs', 'They belong')
        || ' to no loaded job with GPUs. Load the job''s record, or put its id in the name of the '
        || 'log or of its folder.' as message,
    bool_or(shows_training) as is_warning
from numbered
group by place
