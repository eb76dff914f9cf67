-- Grain: one row per attempt that a log may be about: it has an id or a host that some log gives.
with ids as (select distinct unnest(run_ids) as id from stg_logged_trainings),
hosts as (
    select name from stg_host_names
    where short_name(name) in (select short_name(host) from stg_logged_trainings)
),
records as (
    select
        origin, run_id, names.host, epoch_ms(started_at) as start_ms, max(last_seen_ms) as end_ms,
        max(cluster) as cluster, max(raw_id) as raw_id, max(record.name) as name,
        short_name(max(record.host)) as short_host,
        arg_min(outcome, (outcome = 'running', outcome = 'unknown', -ingest_number, outcome))
            as outcome
    from stg_dated_records as record
    left join stg_host_names as names on names.name = record.host
    where whole_job_id(origin, run_id) in (from ids) or run_id in (from ids) or raw_id in (from ids)
        or record.host in (from hosts)
    group by origin, run_id, names.host, start_ms
),
-- Records that overlap are one attempt, on several hosts or in several exports.
marked as (
    select *, coalesce(
        start_ms > lag(start_ms) over earlier
            and start_ms + clock_skew_ms() > max(end_ms) over earlier, false) as is_next_attempt
    from records
    window earlier as (
        partition by origin, cluster, run_id order by start_ms, host
        rows between unbounded preceding and 1 preceding
    )
),
numbered as (
    select *, 1 + count_if(is_next_attempt)
        over (partition by origin, cluster, run_id order by start_ms) as attempt_number
    from marked
),
attempts as (
    select
        origin, cluster, run_id, attempt_number,
        arg_min_null(host, (start_ms, host)) as host,
        min(start_ms) as start_ms, max(end_ms) as end_ms, max(name) as name,
        list_distinct([run_id, max(raw_id), whole_job_id(origin, run_id)]) as ids,
        list(distinct short_host) as short_hosts,
        bool_and(outcome = 'completed') as is_completed
    from numbered
    group by origin, cluster, run_id, attempt_number
)
select
    *,
    count(*) over run as attempt_count,
    max(if(is_completed, null, attempt_number)) over run as last_unsuccessful_number
from attempts
window run as (partition by origin, cluster, run_id)
