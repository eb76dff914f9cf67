-- Grain: one row per month of use, experiment and unit with its quantity, and one per currency with
-- the cost of the time that was counted. `unit_costs` divides them.
-- Kept: for each month
with spans as (select row_number() over () as span_id, * from stg_unit_spans),
attempts as (
    select run.attempt_id, run.run_id, run.name, run.start_ms, run.end_ms, run.kind,
        run.experiment as own_experiment, coalesce(allocation.experiment, run.experiment) as experiment
    from (from core_attempts where exists (from spans)) as run
    left join core_attempts as allocation on allocation.attempt_id = run.allocation_id
),
-- What a count may call a run. The lowest rank wins.
names as (
    select experiment, start_ms, end_ms, unnest([own_experiment, run_id, name]) as name,
        unnest(['experiment', 'run_id', 'job_name']) as named_by
    from attempts
    union all
    select experiment, attempts.start_ms, attempts.end_ms, short_name(host), 'host'
    from attempts join (select attempt_id, host from stg_attempt_hosts) using (attempt_id)
    where kind = 'inference'
),
clues as (
    select span_id, start_ms, end_ms, unnest([
        {'rank': 1, 'named_by': 'run_id', 'name': run_id},
        {'rank': 2, 'named_by': 'experiment', 'name': experiment},
        {'rank': 3, 'named_by': 'job_name', 'name': experiment},
        {'rank': 4, 'named_by': 'experiment', 'name': model},
        {'rank': 5, 'named_by': 'job_name', 'name': model},
        {'rank': 6, 'named_by': 'host', 'name': short_name(host)}
    ], recursive := true)
    from spans
),
matches as (
    select span_id, arg_min(experiment, rank) as matched
    from (
        select span_id, rank, min(experiment) as experiment
        from clues join (
            select name, named_by, experiment, min(start_ms) as from_ms, max(end_ms) as to_ms
            from names group by all
        ) using (name, named_by)
        where start_ms <= to_ms and from_ms <= end_ms or rank = 2
        group by all having count(distinct experiment) = 1
    )
    group by span_id
),
counted as (
    select {'experiment': coalesce(matched, experiment, model, run_id, host), 'unit': unit} as key,
        start_ms, end_ms, quantity, is_counter::integer * counter_slack_ms() as slack_ms
    from spans left join matches using (span_id)
),
widened as (select key, start_ms - slack_ms as start_ms, end_ms + slack_ms as end_ms from counted),
covered as (
    select attempt_id, key, day,
        sum(ms_in_day(greatest(run.start_ms, span.start_ms), least(run.end_ms, span.end_ms), day))
            / nullif(min(ms_in_day(run.start_ms, run.end_ms, day)), 0) as share
    from (select *, unnest(days_of(start_ms, end_ms)) as day from attempts) as run
    join join_spans(widened, 0) as span on key.experiment = run.experiment
        and span.start_ms < run.end_ms and run.start_ms < span.end_ms
    group by all having share > 0
)
select month_of(day * day_ms()) as month, key.experiment, key.unit,
    sum((quantity * ms_in_day(start_ms, end_ms, day) / (end_ms - start_ms))::decimal(38, 6)) as quantity
from (select *, unnest(days_of(start_ms, end_ms)) as day from counted)
where is_in_month(day * day_ms())
group by all
union all by name
select month_of(covered.day * day_ms()) as month, key.experiment, key.unit, currency,
    sum(times(cost, share)) as cost,
    sum(times(cost, if(category = 'headroom', share, 0))) as headroom_cost
from core_ledger as entry
join covered on covered.attempt_id = entry.attempt_id and date_of(covered.day) = entry.day
group by all
