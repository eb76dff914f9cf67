-- Grain: one row per host, state, team and unbroken span in which the host was down or reserved.
with reports as (
    select
        cluster, names.host, state, team, epoch_ms(started_at) as start_ms,
        max(epoch_ms(ended_at)) as end_ms,
        bool_and(format = 'slurm_reservations') as is_planned
    from node_states as report
    join sources using (source_id)
    join stg_host_names as names on names.name = report.host
    where state in ('node_down', 'drained', 'reserved')
    group by cluster, names.host, state, team, started_at
),
-- A saved reservation may reach into the future, and a saved event may have no end yet.
latest as (
    select max(at_ms) as latest_ms
    from (
        select greatest(start_ms, end_ms) as at_ms from reports where not is_planned
        union all
        select epoch_ms(greatest(started_at, ended_at)) from attempt_records
        where exists (from reports where is_planned or end_ms is null)
    )
),
next_jobs as (
    select names.host, report.start_ms, min(epoch_ms(started_at)) as next_job_ms
    from attempt_records as job
    join stg_host_names as names on names.name = job.host
    join (from reports where end_ms is null) as report on report.host = names.host
    where is_scheduler(origin) and epoch_ms(started_at) > report.start_ms
    group by all
),
spans as (
    select
        {
            'cluster': report.cluster, 'host': host, 'state': state,
            'reserved_for': coalesce(account_path, report.team)
        } as key,
        start_ms, least(coalesce(end_ms, next_job_ms), coalesce(latest_ms, 0)) as end_ms
    from reports as report
    cross join latest
    left join next_jobs using (host, start_ms)
    left join stg_account_paths as tree on tree.team = report.team
        and tree.cluster is not distinct from report.cluster
        and start_ms between tree.from_ms and tree.to_ms - 1
),
proper_spans as (from spans where end_ms > start_ms)
select unnest(key), start_ms, end_ms from join_spans(proper_spans, 0)
