-- Grain: one row per job log that shows a failure, with the record of the attempt that it is about.
-- A log has no date and a job id may come again, so this is decided over all of history.
with logs as (
    select run_id as log_id, signature, path, sha256
    from log_signatures join sources using (source_id)
),
candidates as (
    select
        origin, run_id, names.host, epoch_ms(started_at) as start_ms, max(cluster) as cluster,
        max(last_seen_ms) as end_ms,
        list_distinct([run_id, max(raw_id)]) as ids,
        arg_min(outcome, (outcome = 'running', outcome = 'unknown',
            outcome not in ('host_oom', 'gpu_oom'), -ingest_number, outcome)) as outcome
    from stg_dated_records as record
    left join stg_host_names as names on names.name = record.host
    where run_id in (select log_id from logs) or raw_id in (select log_id from logs)
    group by origin, run_id, names.host, start_ms
)
-- A log belongs to the latest unsuccessful attempt with its id. If the log's path names a cluster,
-- that cluster's attempts come first.
select origin, run_id, host, start_ms, end_ms, signature
from logs join (select *, unnest(ids) as log_id from candidates) using (log_id)
where case signature
    when 'traceback' then outcome = 'unknown'
    when 'gpu_oom' then outcome in ('failed', 'unknown')
    when 'host_oom' then outcome in ('failed', 'unknown')
    else outcome in ('failed', 'unknown', 'cancelled', 'preempted')
end
qualify row_number() over (partition by path, sha256 order by
    coalesce(contains(path, cluster), false) desc,
    (origin = 'slurm') = contains(parse_filename(path), 'slurm-') desc,
    start_ms desc, origin, cluster, run_id, host
) = 1
