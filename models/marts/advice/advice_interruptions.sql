-- Grain: one row per action about interrupted work: a team's checkpoint interval, and what spot
-- really saved it.
with spend as (
    select
        spend.*, coalesce(spend.purchase_option = 'spot', false) as is_spot,
        coalesce(kind = 'checkpoint_interval', false) as is_lost,
        per_hour / machine_gpus as list_per_gpu_hour
    from advice_spend as spend
    left join stg_list_prices as price on price.purchase_option = 'on_demand'
        and (price.provider, price.instance_type, price.region, price.currency)
            = (spend.provider, spend.instance_type, spend.region, spend.currency)
    where gpu_us > 0
),
runs as (
    select month, team, provider, currency, is_spot, attempt_id,
        arg_max({'run_id': run_id, 'resource_id': resource_id, 'host': host},
            (gpu_us, machine, resource_id)) as example,
        sum(gpu_us) as gpu_us, sum(cost) as cost,
        sum(gpu_us) filter (is_lost) as lost_us, sum(cost) filter (is_lost) as lost_cost,
        sum(is_cash::integer * cost) filter (is_lost) as lost_cash
    from spend where run_kind = 'training' or is_lost
    group by all
),
rates as (
    select
        month, team, provider, currency, is_spot,
        -- A team has one interval, so one action: in cash if most of what it loses is cash.
        sum(lost_cash) / nullif(sum(lost_cost), 0) as cash_share, cash_share >= 0.5 as is_cash,
        arg_max(example, (lost_us, example)) filter (lost_us > 0) as worst,
        count(lost_us) as interruptions,
        2 * count(lost_us) filter (checkpoint_ms is not null) > interruptions as is_loss_known,
        sum(ms_in_month(start_ms, end_ms, month)) / interruptions / minute_ms() as minutes_between,
        sum(end_ms - checkpoint_ms) filter (lost_us > 0)
            / count(checkpoint_ms) filter (lost_us > 0) / minute_ms() as mean_lost_minutes,
        sum(cost) as cost, sum(lost_us) as lost_us, sum(lost_cost) as lost_cost
    from runs join (
        select attempt_id, start_ms, end_ms,
            if(lost_work_basis = 'assumed', null, lost_from_ms) as checkpoint_ms
        from core_attempts left join core_losses using (attempt_id)
    ) using (attempt_id)
    group by month, team, provider, currency, is_spot
    having interruptions > 0 and minutes_between > 0
),
intervals as (
    select
        *,
        getvariable('checkpoint_minutes') as save_minutes,
        -- Young's formula: the interval that minimises the time spent saving plus the work redone.
        greatest(save_minutes, sqrt(2 * save_minutes * minutes_between)) as best_minutes,
        -- A failure falls halfway through an interval, on average.
        greatest(save_minutes, 2 * mean_lost_minutes) as present_minutes,
        lost_cost - times(cost, best_minutes / 2 / minutes_between
            + save_minutes / best_minutes - save_minutes / present_minutes) as gain
    from rates
),
spot as (
    select
        month, team, provider, currency,
        count(distinct attempt_id) filter (is_lost) as interruptions,
        sum(cost) as cost, coalesce(sum(cost) filter (is_lost), 0) as lost_cost,
        count(list_per_gpu_hour) = count(*) as is_listed,
        if(is_listed, sum(times(list_per_gpu_hour, 1) * (gpu_us / hour_us())::decimal(14, 6))
            filter (not is_lost), null) as on_demand_cost
    from spend where is_spot and cost is not null
    group by month, team, provider, currency
)
select
    month, 'checkpoint_interval' as kind, is_spot::varchar as subject, team, provider, currency,
    is_cash, worst.run_id, worst.resource_id, worst.host,
    concat('Checkpoint ', if(is_spot, 'spot runs ', ''), 'every ', round(best_minutes)::bigint,
        ' minutes') as title,
    concat(counted(interruptions, 'run'), ' lost a machine, one per ', figure(minutes_between / 60),
        ' hours of running, and with it ', if(is_loss_known, '', 'an assumed '),
        spend_text(lost_cost, currency, lost_us), ' of work.') as evidence,
    concat('Save at that interval, which takes a checkpoint to last ', format('{:g}', save_minutes),
        ' minutes (`checkpoint_minutes`), and resume from the last one.') as fix,
    if(is_loss_known and interruptions >= 5, 'medium', 'low') as confidence,
    if(is_loss_known, null, 'logs, trackers or run records that show checkpoints') as missing_input,
    if(is_loss_known, times(least(gain, lost_cost), if(is_cash, cash_share, 1)), null) as saving,
    lost_cost as waste_cost,
    interruptions > 1 and (not is_loss_known or present_minutes > best_minutes) as is_worth_saying
from intervals
union all by name
select
    month, 'spot_result' as kind, '' as subject, team, provider, currency, true as is_cash,
    case when on_demand_cost is null then 'Compare spot with on demand'
        when on_demand_cost >= cost then 'Keep using spot'
        else 'Spot cost more than on demand' end as title,
    concat('Spot machines cost ', money_text(cost, currency),
        if(interruptions = 0, ', with no interruption on record.', concat(', of which ',
            money_text(lost_cost, currency), ' went on work lost in ',
            counted(interruptions, 'interruption'), '.')),
        if(on_demand_cost is null, '', concat(' On demand the time that was kept lists at ',
            money_text(on_demand_cost, currency), ', so spot really ',
            if(on_demand_cost >= cost, 'saved ', 'lost '),
            money_text(abs(on_demand_cost - cost), currency), '.'))) as evidence,
    case when on_demand_cost is null then 'Add the on-demand price under `[[catalogue.instances]]`.'
        when on_demand_cost >= cost then concat('This saving is already in the bill.',
            ' At this rate of interruptions, checkpoint at least every '
            || round(best_minutes)::bigint || ' minutes.')
        else 'Checkpoint more often, or move this work to on-demand machines.' end as fix,
    'medium' as confidence,
    if(is_listed, null, 'the on-demand price of these machines in their region') as missing_input,
    if(is_listed, 0, null) as saving,
    on_demand_cost - cost as realised_saving,
    true as is_worth_saying
from spot
left join (select month, team, provider, currency, best_minutes from intervals where is_spot)
    using (month, team, provider, currency)
