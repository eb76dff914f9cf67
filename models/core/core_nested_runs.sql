-- Grain: one row per run that lies inside a scheduler's allocation. The allocation bears the cost.
with runs as (
    select attempt_id, run_id, "user", host, start_ms, end_ms, (start_ms + end_ms) // 2 as middle_ms
    from stg_attempt_hosts where origin <> 'slurm'
),
allocations as (
    select attempt_id, run_id, "user", host, start_ms, end_ms,
        unnest(days_of(start_ms, end_ms)) as day
    from stg_attempt_hosts where origin = 'slurm'
),
candidates as (
    select run, allocation from runs as run
    join allocations as allocation on run.host = allocation.host and middle_ms // day_ms() = day
    union all
    select run, allocation from runs as run
    join allocations as allocation on run.run_id = allocation.run_id and middle_ms // day_ms() = day
    where run.host is null
)
select
    run.attempt_id,
    arg_min(allocation.attempt_id, (
        run.run_id <> allocation.run_id,
        run."user" is distinct from allocation."user",
        allocation.end_ms - allocation.start_ms,
        allocation.attempt_id
    )) as allocation_id
from candidates
where run.start_ms >= allocation.start_ms - 5 * clock_skew_ms()
    and run.end_ms <= allocation.end_ms + 5 * clock_skew_ms()
    and run.middle_ms between allocation.start_ms and allocation.end_ms
group by run.attempt_id
