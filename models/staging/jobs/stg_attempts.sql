-- Grain: one row per attempt, with the outcome that its records and its log give.
with gathered as (
    select
        attempt_id,
        arg_min(columns('^(origin|cluster|run_id|raw_id|namesake|name)$'), preference),
        arg_min(columns('^(user|team|experiment|sweep|kind|outcome)$'), preference),
        min(submitted_at) as submitted_at,
        min(start_ms) as start_ms,
        max(end_ms) as end_ms,
        epoch_ms(max(last_checkpoint_at)) as checkpoint_ms,
        sum(gpu_count) as gpu_count,
        sum(gpu_count * gpu_share * (end_ms - start_ms)) / hour_ms() as recorded_gpu_hours
    from stg_attempt_hosts
    group by attempt_id
),
-- The record that a log was matched to may be another version of the attempt's own.
evidence as (
    select attempt_id, signature
    from stg_log_matches as log
    join stg_attempt_hosts as attempt on attempt.origin = log.origin and attempt.run_id = log.run_id
        and coalesce(attempt.host = log.host, true)
        and log.start_ms between attempt.start_ms - clock_skew_ms() and attempt.end_ms
    where outcome in ('failed', 'unknown', 'cancelled', 'preempted')
    qualify row_number() over (partition by log
        order by abs(log.start_ms - attempt.start_ms), attempt_id) = 1
),
causes as (
    select attempt_id, arg_min(signature, (signature = 'traceback', signature)) as signature
    from evidence group by attempt_id
)
select
    gathered.* exclude (outcome, namesake, raw_id),
    coalesce(replace(signature, 'traceback', 'failed'), outcome) as outcome,
    concat_ws('/', origin, cluster, run_id, strftime(epoch_ms(start_ms), '%Y%m%dT%H%M%S.%gZ'),
        if(count(*) over (partition by origin, cluster, run_id, start_ms) > 1,
            coalesce(namesake, '-'), null)
    ) as attempt_key
from gathered left join causes using (attempt_id)
