-- A training run's steps are spread over its months by GPU time.
with trained as (
    select month, booked.experiment, booked.currency, booked.cost, 0 as headroom_cost,
        unnest(['steps', 'training_tokens']) as unit,
        (unnest([steps_done, tokens_done]) * booked.gpu_hours / nullif(run.gpu_hours, 0))
            ::decimal(38, 6) as quantity
    from monthly_by_run as booked
    join (select attempt_key, steps_done, tokens_done, gpu_hours from runs where steps_done is not null)
        as run using (attempt_key)
),
shares as (
    select *, quantity is null as is_cost from ledger_unit_shares
    union all by name
    select *, true as is_cost
    from trained
    -- A quantity that the user gave replaces the one from the logs.
    anti join ledger_unit_shares using (month, experiment, unit)
    where quantity is not null
),
quantities as (
    select month, experiment, unit, greatest(0, round(sum(quantity), 3))::double as quantity
    from shares where quantity is not null group by all
),
costs as (
    select month, experiment, unit, currency, sum(cost) as cost, sum(headroom_cost) as headroom_cost,
        count(*) over (partition by month, experiment, unit) = 1 and count(cost) = count(*) as is_whole
    from shares where is_cost group by month, experiment, unit, currency
),
rated as (
    select *, if(is_whole and quantity >= 0.001, 1e6 / quantity, null) as per_million
    from quantities left join costs using (month, experiment, unit)
)
select *,
    try((cost::double * per_million)::decimal(38, 8)) as cost_per_million,
    try(((cost - headroom_cost)::double * per_million)::decimal(38, 8))
        as cost_per_million_without_headroom
from rated
order by month, experiment, unit, currency
