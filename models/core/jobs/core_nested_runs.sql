-- Grain: one row per run that lies inside an allocation, which bears the cost. An allocation is a
-- scheduler's job, or a recorded command that started a tracker run.
with ranked as (
    select
        attempt_id, run_id, raw_id, name, pod_hostname, inside_id, "user", host, gpu_count,
        start_ms, end_ms,
        (start_ms + end_ms) // 2 as middle_ms,
        if(sample_host is null, gpu_indices, null) as gpu_indices,
        case when is_scheduler(origin) then 0 when origin = 'wandb' then 2
            when origin = 'mlflow' then 3 else 1 end as depth
    from stg_attempt_hosts
),
inner_runs as (from ranked where depth > 0),
allocations as (
    select *, unnest(days_of(start_ms, end_ms)) as day
    from ranked where gpu_count > 0 and depth < (select max(depth) from ranked)
),
named as (
    select *, unnest(list_distinct([run_id, raw_id, name, pod_hostname])) as known_as from allocations
),
candidates as (
    select run, allocation.attempt_id, false as is_named
    from inner_runs as run
    join allocations as allocation on run.host = allocation.host and run.middle_ms // day_ms() = day
    where allocation.depth < run.depth
        and run.middle_ms between allocation.start_ms and allocation.end_ms
        and run.start_ms >= allocation.start_ms - 5 * clock_skew_ms()
        and run.end_ms <= allocation.end_ms + 5 * clock_skew_ms()
        -- With no scheduler, overlapping in time is not enough: it could be a neighbour. Require a
        -- common GPU or, if the GPUs are unknown, nearly the same start and end.
        and (allocation.depth = 0 or coalesce(
            list_has_any(run.gpu_indices, allocation.gpu_indices),
            run.start_ms - allocation.start_ms + allocation.end_ms - run.end_ms
                <= 10 * clock_skew_ms()
        ))
    union all
    select run, allocation.attempt_id, true
    from inner_runs as run
    join named as allocation on run.middle_ms // day_ms() = day
        and known_as = coalesce(run.inside_id, if(run.host is null, run.run_id, null))
    where allocation.depth < run.depth
        and run.middle_ms between allocation.start_ms and allocation.end_ms
    union all
    -- A tracker in a pod reports the pod's host name, which is its name unless `spec.hostname` is set.
    select run, allocation.attempt_id, true
    from inner_runs as run
    join named as allocation on run.middle_ms // day_ms() = day and known_as = run.host
    where allocation.depth = 0 and run.middle_ms between allocation.start_ms and allocation.end_ms
),
chosen as (
    select
        run.attempt_id,
        arg_min(allocation.attempt_id, (
            allocation.depth,
            not is_named,
            run.run_id <> allocation.run_id,
            run."user" is distinct from allocation."user",
            allocation.end_ms - allocation.start_ms,
            allocation.attempt_id
        )) as allocation_id
    from candidates join ranked as allocation using (attempt_id)
    group by run.attempt_id
)
-- An allocation may itself lie inside another.
select own.attempt_id,
    coalesce(outermost.allocation_id, outer_run.allocation_id, own.allocation_id) as allocation_id
from chosen as own
left join chosen as outer_run on outer_run.attempt_id = own.allocation_id
left join chosen as outermost on outermost.attempt_id = outer_run.allocation_id
