-- Grain: one row per month and completed run whose experiment also completed more cheaply on a
-- different number of the same GPUs. Costs leave out what other actions already count.
with whole_runs as (
    -- A run that was restarted took longer than its last attempt shows.
    select attempt_id, experiment, gpu_count, end_ms - start_ms as length_ms,
        experiment is distinct from concat("user" || '/') || name as is_named_on_purpose
    from core_attempts
    qualify count(*) over (partition by cluster, run_id) = 1 and outcome = 'completed'
        and kind = 'training' and sweep is null and experiment is not null and gpu_count > 0
        -- The month has only a part of the cost of a run that crosses its edge.
        and is_in_month(start_ms) and is_in_month(end_ms - 1)
),
run_spend as (
    select month, attempt_id, run_id, team, provider, currency, is_cash, gpu_model,
        sum(gpu_us) as gpu_us, sum(cost) as cost
    from advice_spend
    where kind is null and size.workload_id is null
        and attempt_id in (select attempt_id from whole_runs)
    group by all
),
setups as (
    select
        experiment, gpu_model, gpu_count, count(*) as runs, min(run_id) as run_id,
        median(gpu_us) / hour_us() as gpu_hours, median(length_ms) / hour_ms() as hours
    from (select attempt_id, run_id, gpu_model, sum(gpu_us) as gpu_us from run_spend group by all)
    join whole_runs using (attempt_id)
    group by all
    having gpu_hours > 0
),
compared as (
    select *, arg_min(setups, (gpu_hours, gpu_count)) over (partition by experiment, gpu_model)
        as cheapest
    from setups
)
select
    run_spend.*, experiment, gpu_count, is_named_on_purpose, hours, gpu_hours, compared.runs,
    cheapest,
    1 - cheapest.gpu_hours / gpu_hours as saving_share
from run_spend join whole_runs using (attempt_id)
-- Joins on one struct key, so that the planner cannot join on the GPU model alone first.
join (
    select (experiment, gpu_count, gpu_model) as setup, hours, gpu_hours, runs, cheapest
    from compared
) as compared on setup is not distinct from (experiment, gpu_count, gpu_model)
where gpu_count <> cheapest.gpu_count
    -- Skip runs that probably did different work: where more GPUs were far faster than in
    -- proportion, or where more GPUs were slower and the runs share only a job name.
    and if(gpu_count < cheapest.gpu_count, saving_share <= 0.2,
        hours <= cheapest.hours or is_named_on_purpose)
