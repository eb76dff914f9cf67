-- Grain: one row per job whose latest `$attempts` or more attempts ran out of memory.
with ended as (
    select *, outcome in ('gpu_oom', 'host_oom') as is_oom,
        {'team': team, 'user': "user", 'work': coalesce(experiment, name, run_id)} as job
    from runs where ended_at <= $cutoff
),
linked as (
    select *, (outcome = 'completed' or coalesce(started_at
        > max(ended_at) filter (is_oom) over earlier + interval 24 hours, true))::int as breaks
    from ended
    where (is_oom or outcome = 'completed')
        -- A job and the tracked run inside it are one failure.
        and coalesce(allocation_key not in (select attempt_key from ended where is_oom), true)
    window earlier as (partition by job order by ended_at, attempt_key
        rows between unbounded preceding and 1 preceding)
),
chains as (
    select *, sum(breaks) over (partition by job order by ended_at, attempt_key) as chain
    from linked
),
latest as (
    from chains qualify chain = max(chain) over (partition by job) and is_oom
),
lost as (
    select attempt_key, sum(cost) as lost_cost, sum(gpu_hours) as lost_hours
    from ledger where category = 'oom_retry' group by attempt_key
)
select job.team, job."user", job.work, count(*) as attempts,
    list(run_id order by ended_at, attempt_key) as run_ids, max(ended_at) as last_ended,
    min(started_at) as first_started, arg_max(outcome, ended_at) as outcome,
    if(count(distinct currency) <= 1, sum(lost_cost), null) as cost,
    max(currency) as currency, sum(lost_hours) as gpu_hours
from latest left join lost using (attempt_key)
group by job having attempts >= $attempts and last_ended >= $since
order by job
