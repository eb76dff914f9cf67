-- Grain: one row per attempt. Its experiment, kind and outcome take account of the runs inside it.
with inside as (
    select
        allocation_id as attempt_id,
        if(count(distinct experiment) = 1, min(experiment), null) as experiment,
        if(count(sweep) = count(*), min(sweep), null) as sweep,
        if(count(distinct kind) = 1, min(kind), null) as kind,
        arg_max(
            {'outcome': outcome, 'end_ms': end_ms, 'checkpoint_ms': checkpoint_ms},
            (end_ms, attempt_key)
        ) as last_run
    from core_nested_runs join stg_attempts using (attempt_id)
    group by allocation_id
),
merged as (
    select
        own.* exclude (experiment, sweep, kind, outcome, checkpoint_ms),
        allocation_id,
        coalesce(own.experiment, inside.experiment, concat(own."user" || '/') || own.name)
            as experiment,
        coalesce(own.sweep, inside.sweep) as sweep,
        coalesce(own.kind, inside.kind) as stated_kind,
        coalesce(own.checkpoint_ms, last_run.checkpoint_ms) as checkpoint_ms,
        -- A job script often exits with 0, or a plain 1, after its run has died. Use the run's
        -- outcome.
        if(
            own.outcome in ('completed', 'failed', 'unknown')
                and last_run.outcome in ('failed', 'gpu_oom', 'host_oom')
                and own.end_ms - last_run.end_ms <= 5 * clock_skew_ms(),
            last_run.outcome, own.outcome
        ) as outcome
    from stg_attempts as own
    left join inside using (attempt_id)
    left join core_nested_runs using (attempt_id)
    where own.gpu_count > 0 or allocation_id is not null or own.origin = 'run'
),
-- Attempts that ended around a spot interruption. A job may stop early, at the two-minute warning,
-- or late, when the scheduler notices the lost node.
reclaimed as (
    select distinct attempt_id, true as is_reclaimed
    from stg_attempt_hosts join core_spot_interruptions using (host)
    where start_ms < interrupted_ms
        and end_ms - interrupted_ms between -3 * minute_ms() and 10 * minute_ms()
),
-- Reads stg_attempts, since reading `merged` twice would make DuckDB keep its wide rows in memory.
inferred_kinds as (
    select attempt_id, arg_min(rule.kind, position) as inferred_kind
    from stg_attempts as own
    join kind_rules as rule on fits(own.name, rule.job_name)
        and fits(own."user", rule."user") and fits(own.team, rule.run_team)
    where own.kind is null
    group by attempt_id
)
select
    attempt_id,
    origin,
    cluster,
    run_id,
    name,
    "user",
    coalesce(team_in_tree(account_path), team) as team,
    account_path,
    "partition",
    qos,
    tracker_url,
    submitted_at,
    start_ms,
    end_ms,
    gpu_count,
    recorded_gpu_hours,
    attempt_key,
    allocation_id,
    experiment,
    sweep,
    checkpoint_ms,
    coalesce(stated_kind, inferred_kind, if(attempt_id in (
        select attempt_id from stg_attempt_hosts join core_hosts using (host) where is_endpoint
    ), 'inference', 'training')) as kind,
    if(is_reclaimed and outcome not in ('completed', 'gpu_oom', 'host_oom'), 'preempted', outcome)
        as outcome
from merged left join inferred_kinds using (attempt_id) left join reclaimed using (attempt_id)
