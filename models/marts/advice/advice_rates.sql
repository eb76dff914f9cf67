-- Grain: one row per action that buys the same work for less: on spot, in another region, or on
-- another number of GPUs.
with spot as (
    select
        month, team, provider, currency, machine_type,
        arg_max({'run_id': run_id, 'resource_id': resource_id, 'host': host},
            (cost, run_id, resource_id, host)) as worst,
        count(distinct attempt_id) as runs, max(spot_lost_share) as lost_share,
        sum(gpu_us) as gpu_us, sum(cost) as cost, sum(times(cost, spot_saving_share)) as saving
    from advice_on_demand_spend where suits_spot
    group by all
),
regional as (
    select
        month, provider, currency,
        -- Machines with no price in another region are pooled into one row per provider.
        if(region_share is null, null, team) as owner,
        if(region_share is null, null, (instance_type, region)::varchar) as subject,
        arg_max({'team': team, 'resource_id': resource_id, 'host': host, 'type': machine_type,
            'region': region, 'per_hour': per_hour, 'best_region': best_region,
            'best_per_hour': best_per_hour}, (cost, team, resource_id, host, machine_type)) as worst,
        sum(cost) as cost, sum(times(cost, region_share)) as saving
    from advice_on_demand_spend
    left join advice_regions using (provider, instance_type, currency, region)
    where stays and region_share is distinct from 0
    group by all
),
scaling as (
    select
        month, team, provider, currency, is_cash, experiment, gpu_model, gpu_count, hours, gpu_hours,
        cheapest, saving_share,
        bool_and(is_named_on_purpose) and least(min(runs), cheapest.runs) > 1 as is_well_founded,
        arg_max(run_id, (gpu_us, run_id)) as run_id, count(distinct attempt_id) as month_runs,
        sum(cost) / sum(gpu_us) * hour_us() as per_gpu_hour, sum(cost) as cost
    from advice_scaling_runs
    group by month, team, provider, currency, is_cash, experiment, gpu_model, gpu_count, hours,
        gpu_hours, cheapest, saving_share
)
select
    month, 'use_spot' as kind, machine_type as subject, team, provider, currency, true as is_cash,
    worst.run_id, worst.resource_id, worst.host,
    concat('Run restartable ', machine_type, ' work on spot') as title,
    concat(counted(runs, 'single-machine run'), ' that checkpoint, are short or belong to a sweep ',
        'took ', spend_text(cost, currency, gpu_us), ' on demand.') as evidence,
    concat('Launch them on spot machines, and retry from the last checkpoint.', if(saving is null,
        '', ' The saving allows for ' || percent(lost_share) || ' of the work being lost.')) as fix,
    if(saving is null, 'low', 'medium') as confidence,
    if(saving is null, 'the spot price of ' || machine_type || ' in its region', null)
        as missing_input,
    saving, true as is_worth_saying
from spot
union all by name
select
    month, 'cheaper_region' as kind, concat(subject) as subject, worst.team, provider, currency,
    true as is_cash, worst.resource_id, worst.host,
    if(saving is null, concat('Compare regions at ', provider),
        concat('Rent ', worst.type, ' in ', worst.best_region)) as title,
    if(saving is null,
        concat(money_text(cost, currency), ' of on-demand work ran on machines whose price in ',
            'another region is unknown.'),
        concat(money_text(cost, currency), ' of on-demand work ran in ', worst.region, ' at ',
            money_text(worst.per_hour, currency), ' an hour. In ', worst.best_region, ' it lists at ',
            money_text(worst.best_per_hour, currency), '.')) as evidence,
    if(saving is null, 'Collect list prices for your own region and the others that you could use, '
            || 'or add them under `[[catalogue.instances]]`.',
        'Check quota and data-residency rules, then move the machines with their data. The '
            || 'transfer is not counted.') as fix,
    'low' as confidence,
    if(saving is null, 'regional prices', null) as missing_input,
    saving, true as is_worth_saying
from regional
union all by name
select
    month, 'scaling' as kind, concat(experiment, gpu_model, gpu_count) as subject, team, provider,
    currency, is_cash, run_id, cheapest.run_id as example_run_id,
    concat('Run an experiment on ', counted(cheapest.gpu_count, 'GPU'), ', not ', gpu_count) as title,
    concat('A completed run takes ', figure(hours), ' hours and ',
        spend_text(gpu_hours * per_gpu_hour, currency, gpu_hours * hour_us()), ' on ',
        gpus_text(gpu_count, gpu_model), ', and ', figure(cheapest.hours), ' hours and ',
        spend_text(cheapest.gpu_hours * per_gpu_hour, currency, cheapest.gpu_hours * hour_us()),
        ' on ', cheapest.gpu_count, '.', if(hours < cheapest.hours, concat(' Each hour saved costs ',
            spend_text(extra_gpu_hours * per_gpu_hour, currency, extra_gpu_hours * hour_us()), '.'),
            '')) as evidence,
    concat('If these runs did the same work, use ', counted(cheapest.gpu_count, 'GPU'),
        if(hours < cheapest.hours, ', unless the time is worth that price.', '.')) as fix,
    if(is_well_founded, 'medium', 'low') as confidence,
    times(cost, saving_share) as saving, true as is_worth_saying
from (select *, (gpu_hours - cheapest.gpu_hours) / (cheapest.hours - hours) as extra_gpu_hours
    from scaling)
