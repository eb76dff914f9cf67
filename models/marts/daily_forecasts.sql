-- The days to come are taken to cost the mean of the last 7, and at the extremes the 10th and 90th
-- percentiles of the last 14. Late corrections count in the month's cost, but not in its pace.
with series as (
    select distinct {'team': team, 'currency': currency} as payer
    from (
        select team, currency from core_budget_spend
        union all select team, currency from core_monthly_budgets
    )
),
calendar as (
    select *, unnest(generate_series(first_day, last_day, interval 1 day))::date as day
    from core_covered_months
),
daily as (
    select
        month, greatest(first_day, least(day, last_day)) as day,
        {'team': team, 'currency': currency} as payer,
        sum(cost_units) as cost_units,
        sum(cost_units) filter (day between first_day and last_day) / to_units(1) as paced,
        sum(committed_units) filter (day between first_day and last_day) / to_units(1)
            as committed,
        -- Monthly fees are booked ahead, on days that the data has not reached.
        sum(cost_units) filter (day > last_day) / to_units(1) as booked_ahead
    from core_budget_spend join core_covered_months using (month)
    group by 1, 2, 3
),
filled as (
    select
        month, day, payer, month_ends - day as days_left,
        coalesce(cost_units, 0) as cost_units,
        -- The data's last day may be a part of a day, so it sets no pace.
        day = data_ends and day < month_ends as may_be_part_day,
        if(may_be_part_day, null, coalesce(paced, 0)) as paced_cost,
        if(may_be_part_day, null, coalesce(committed, 0)) as committed_cost,
        if(may_be_part_day, coalesce(paced, 0), null) as part_day_cost,
        coalesce(booked_ahead, 0) as booked_ahead
    from calendar cross join series left join daily using (month, day, payer)
),
paces as (
    select
        *,
        from_units(sum(cost_units) over (partition by payer, month order by day)) as cost,
        count(paced_cost) over fortnight >= 3 as has_history,
        avg(paced_cost) over week as pace,
        quantile_cont(paced_cost, [0.1, 0.9]) over fortnight as extremes,
        greatest(0, min(committed_cost) over week) as committed_pace
    from filled
    window
        week as (partition by payer order by day - may_be_part_day::integer
            range between interval 6 days preceding and current row),
        fortnight as (partition by payer order by day - may_be_part_day::integer
            range between interval 13 days preceding and current row)
),
projected as (
    select month, day, payer, cost, [
        case when days_left = 0 then cost when has_history then cost + round(
            greatest(0, each_day * days_left - booked_ahead)
            + greatest(0, each_day - coalesce(part_day_cost, each_day)), 2)::decimal(38, 2)
        end
        for each_day in [
            least(committed_pace, pace), least(pace, greatest(extremes[1], committed_pace)),
            pace, greatest(pace, extremes[2])
        ]
    ] as by_month_end
    from paces
)
select
    projected.month, day, payer.team, payer.currency, budget, cost,
    by_month_end[1] as committed_floor, by_month_end[2] as forecast_low,
    by_month_end[3] as forecast, by_month_end[4] as forecast_high
from projected
left join core_monthly_budgets as given on given.month = projected.month
    and {'team': given.team, 'currency': given.currency} = payer
qualify budget is not null or bool_or(cost <> 0) over (partition by payer, projected.month)
order by day, payer
