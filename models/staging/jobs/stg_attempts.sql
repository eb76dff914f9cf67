-- Grain: one row per attempt, with the outcome that its records and its log give.
with gathered as (
    select
        attempt_id,
        arg_min(columns('^(origin|cluster|run_id|raw_id|namesake|name)$'), preference),
        arg_min(columns('^(user|team|experiment|sweep|kind|outcome)$'), preference),
        arg_min(columns('^(partition|qos|account_path|labels|tracker_url)$'), preference),
        min(submitted_at) as submitted_at,
        min(start_ms) as start_ms,
        max(end_ms) as end_ms,
        epoch_ms(max(last_checkpoint_at)) as checkpoint_ms,
        sum(gpu_count) as gpu_count,
        sum(gpu_count * gpu_share * (end_ms - start_ms)) / hour_ms() as recorded_gpu_hours
    from stg_attempt_hosts
    group by attempt_id
)
select
    gathered.* exclude (outcome, namesake, raw_id),
    case
        -- A job script's exit code is only its last command's. A tracker has the program's own.
        when outcome = 'completed' and is_ending_final and origin not in ('wandb', 'mlflow')
            and ending in ('gpu_oom', 'host_oom', 'error', 'interrupted')
            or outcome = 'unknown' and ending <> 'finished'
            or outcome = 'failed' and ending not in ('finished', 'cancelled')
            or outcome in ('cancelled', 'preempted', 'requeued')
            and ending in ('preempted', 'node_failure', 'timeout')
            then case ending when 'error' then 'failed' when 'interrupted' then 'cancelled'
                else ending end
        else outcome
    end as outcome,
    concat_ws('/', origin, cluster, run_id, strftime(epoch_ms(start_ms), '%Y%m%dT%H%M%S.%gZ'),
        if(count(*) over (partition by origin, cluster, run_id, start_ms) > 1,
            coalesce(namesake, '-'), null)
    ) as attempt_key
from gathered
left join (select attempt_id, ending, is_ending_final from stg_attempt_progress) using (attempt_id)
