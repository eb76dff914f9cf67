-- Ratios are floats, rounded to a millionth. Each effect is then a difference between two exact
-- amounts, so the effects add up.
-- Rates and volumes go by the month of use, so a weekly bill row counts in both months that it spans.
-- What an invoice month holds of other months' hours is part of its `days_effect`.
with spend as (
    select
        month, currency, coalesce(gpu_model, '') as model, gpu_us, cost_units,
        if(gpu_us > 0, strftime(day, '%Y-%m'), month) as month_of_use,
        has_known_hours and category not in ('overhead', 'unused_commitment')
            and (gpu_us > 0 or strftime(day, '%Y-%m') = month) as buys_hours
    from finance_daily_spend
    where category <> 'non_gpu' and cost_units is not null
),
by_model as (
    select month_of_use as month, currency, model, sum(gpu_us) as gpu_us, sum(cost_units) as cost_units
    from spend where buys_hours group by all having sum(gpu_us) > 0
),
-- A model that is new this month has no old price, so it counts as mix.
repriced as (
    select
        new.month, new.currency, sum(new.gpu_us) as gpu_us,
        from_units(sum(new.cost_units)) as hours_cost,
        round(sum(coalesce(old.cost_units / old.gpu_us * new.gpu_us, new.cost_units)) / to_units(1),
            6)::decimal(38, 6) as at_old_prices
    from by_model as new
    join finance_covered_months using (month)
    left join by_model as old on old.month = previous_month and old.model = new.model
        and old.currency is not distinct from new.currency
    group by all
),
-- A currency keeps its row in a month that spent none of it, to show the fall.
totals as (
    select covered.month, spend.currency, previous_month, days, is_part_month,
        from_units(coalesce(sum(cost_units) filter (spend.month = covered.month), 0)) as cost,
        from_units(coalesce(sum(cost_units) filter (month_of_use = covered.month), 0)) as cost_of_use,
        sum(if(spend.month = covered.month, gpu_us, 0)) / hour_us() as gpu_hours
    from finance_covered_months as covered
    join spend on spend.month in (covered.month, previous_month) or month_of_use = covered.month
    group by all
),
months as (
    select totals.*, round(cost_of_use / days, 6)::decimal(38, 6) as daily_cost,
        coalesce(gpu_us, 0) as gpu_us, coalesce(hours_cost, 0) as hours_cost,
        coalesce(at_old_prices, 0) as at_old_prices
    from totals
    left join repriced on repriced.month = totals.month
        and repriced.currency is not distinct from totals.currency
),
steps as (
    select
        new.*, old.days as previous_days, old.cost as previous_cost,
        old.cost_of_use as old_cost_of_use,
        old.daily_cost as previous_daily_cost, old.hours_cost as old_hours_cost,
        round(old.hours_cost * new.days / old.days, 6)::decimal(38, 6) as at_old_pace,
        case when old.gpu_us > 0
            then round(old.hours_cost / old.gpu_us * new.gpu_us, 6)::decimal(38, 6)
            when old.gpu_us = 0 then new.at_old_prices
        end as at_old_mix
    from months as new
    left join months as old on old.month = new.previous_month
        and old.currency is not distinct from new.currency
)
select
    *,
    at_old_pace - old_hours_cost + (cost - cost_of_use) - (previous_cost - old_cost_of_use)
        as days_effect,
    at_old_mix - at_old_pace as volume_effect,
    at_old_prices - at_old_mix as mix_effect,
    if(previous_cost is null, null, hours_cost - at_old_prices) as price_effect,
    cost_of_use - hours_cost - (old_cost_of_use - old_hours_cost) as other_effect
from steps
order by month, currency
