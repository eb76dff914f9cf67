-- Grain: one row per month, machine type and region whose on-demand use has a steady floor.
-- A commitment is paid for every hour, so its saving is reduced by what other actions would have
-- saved on the same machines.
with against_list as (
    select spend.provider, spend.purchase_option is not distinct from 'committed' as is_committed,
        sum(cost) / sum((per_hour / machine_gpus * gpu_us / hour_us())::decimal(38, 6)) as ratio
    from advice_spend as spend
    join stg_list_prices as price using (provider, instance_type, region, currency)
    where price.purchase_option = 'on_demand' and spend.purchase_option is distinct from 'spot'
        and gpu_us > 0 and per_hour > 0
    group by all
),
discounts as (
    select provider,
        1 - max(ratio) filter (is_committed) / least(1, max(ratio) filter (not is_committed))
            as seen_discount
    from against_list group by provider
    having seen_discount between 0.05 and 0.9
),
on_demand as (
    select
        month, provider, currency, resource_id, instance_type, machine_type, region,
        coalesce(getvariable('commitment_discount_pct') / 100, seen_discount) as discount,
        arg_max(team, (cost, team)) as team,
        sum(cost) as cost, coalesce(sum(cost) filter (not stays), 0) as leaving_cost,
        bool_or(is_measured) as is_measured,
        max(last_day) > max(last_day) filter (category <> 'idle') as has_fallen_idle
    from advice_on_demand_spend left join discounts using (provider)
    where cost_basis = 'bill'
    group by month, provider, currency, resource_id, instance_type, machine_type, region, discount
),
-- Do not advise committing to wasteful machines, to those that an alert would have stopped, nor to
-- unmeasured ones if others are measured.
machines as (
    select * from on_demand
    qualify leaving_cost < coalesce(discount, 0.3) / 2 * cost and has_fallen_idle is not true
        and (is_measured or not bool_or(is_measured) over (partition by month, provider))
),
periods as (
    select
        provider, resource_id, instance_type, start_ms, end_ms,
        billed_ms / if(is_billed_per_gpu, gpu_count, 1) / greatest(1, end_ms - start_ms) as running
    from core_billed_periods
    where coalesce(purchase_option, 'on_demand') = 'on_demand' and lacks_gpu_hours is not true
),
hourly as (
    select
        month, machines.provider, currency, machine_type, region, hour,
        sum(floor(running + 0.01))::bigint as whole_machines,
        sum((running * overlap_ms(start_ms, end_ms, hour * hour_ms(), (hour + 1) * hour_ms()))::bigint)
            as machine_ms
    from (
        select *, strftime(epoch_ms(hour * hour_ms()), '%Y-%m') as month_of_use
        from (select *, unnest(range(start_ms // hour_ms(), 1 + (end_ms - 1) // hour_ms())) as hour
            from periods)
    ) as periods
    join machines on machines.provider = periods.provider
        and machines.resource_id is not distinct from periods.resource_id
        and machines.instance_type is not distinct from periods.instance_type
        and month = month_of_use
    group by all
),
billed_spans as (
    select provider, min(start_ms) as first_ms, max(end_ms) as last_ms from core_billed_periods
    group by provider
),
floors as (
    select
        month, provider, currency, machine_type, region,
        ms_in_month(first_ms, last_ms, month) / hour_ms() as hours,
        list(least(whole_machines, (machine_ms + 36000) // hour_ms())) as counts,
        sum(machine_ms) / hour_ms() as machine_hours
    from hourly join billed_spans using (provider)
    group by all
),
pools as (
    select
        month, provider, currency, machine_type, region, discount,
        arg_max({'team': team, 'resource_id': resource_id}, (cost, resource_id)) as largest,
        bool_and(is_measured) as is_measured,
        max(instance_type) as instance_type, sum(cost) as cost, sum(leaving_cost) as leaving_cost
    from machines group by all
),
levels as (
    select
        pools.*, hours, machine_hours,
        list_sort(counts, 'desc')[ceil(0.95 * hours)::bigint] as level,
        list_sum([least(running, level) for running in counts]) as covered_hours
    from pools join floors on (floors.month, floors.provider, floors.currency, floors.machine_type,
        floors.region) is not distinct from (pools.month, pools.provider, pools.currency,
        pools.machine_type, pools.region)
    where hours >= 24 * getvariable('telling_days') and level > 0
)
select
    month, 'commit' as kind, concat(machine_type, region) as subject, largest.team, provider,
    currency, true as is_cash, largest.resource_id,
    concat('Commit to ', counted(level, machine_type || ' machine')) as title,
    concat('At least ', level, ' ran on demand', ' in ' || region, ' in 95% or more of ',
        figure(hours), ' hours, at ', money_text(level * cost / machine_hours, currency),
        ' an hour.', if(is_measured, '', ' Nothing shows yet whether they do any work.')) as evidence,
    concat('If the work will last the term, and no commitment of yours is going unused, cover that ',
        'level with a savings plan or reservation.', if(getvariable('commitment_discount_pct') is null,
            ' The saving takes the ' || percent(discount) || ' off that your commitments get now.',
            ' The saving takes ' || percent(discount) || ' off.'),
        if(region_share > 0, ' Move to the cheaper region first, and commit there.', '')) as fix,
    if(discount is null or not is_measured or hours < 24 * 28, 'low', 'medium') as confidence,
    if(discount is null, 'the discount on offer (`commitment_discount_pct`)', null) as missing_input,
    times(
        times(cost, (covered_hours - (1 - discount) * level * hours) / machine_hours)
            - times(leaving_cost, covered_hours / machine_hours),
        1 - coalesce(region_share, 0)
    ) as saving,
    true as is_worth_saying
from levels left join advice_regions using (provider, instance_type, currency, region)
