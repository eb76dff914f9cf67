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
logs as (
    select run_id as log_id, signature, path, sha256
    from log_signatures join sources using (source_id)
),
ids as (
    select attempt_id, run_id as log_id from gathered
    union select attempt_id, raw_id from gathered
),
-- A log belongs to the latest unsuccessful attempt with its id. If the log's path names a cluster,
-- that cluster's attempts come first.
evidence as (
    select attempt_id, signature
    from logs join ids using (log_id) join gathered using (attempt_id)
    where case signature
        when 'traceback' then outcome = 'unknown'
        when 'gpu_oom' then outcome in ('failed', 'unknown')
        when 'host_oom' then outcome in ('failed', 'unknown')
        else outcome in ('failed', 'unknown', 'cancelled', 'preempted')
    end
    qualify row_number() over (partition by path, sha256 order by
        coalesce(contains(path, cluster), false) desc,
        (origin = 'slurm') = contains(parse_filename(path), 'slurm-') desc,
        start_ms desc, attempt_id
    ) = 1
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
