-- Grain: one row per day, team or scope, and currency.
-- The forecast assumes that each remaining day costs the mean of the last 7 days. Its low and high
-- use the 10th and 90th percentiles of the last 14. Late corrections count in the month's cost, but
-- not in its daily pace.
with series as (
    select distinct {'team': team, 'scope': scope, 'currency': currency} as payer
    from (
        select team, scope, currency from finance_budget_spend
        union all select team, scope, currency from finance_monthly_budgets
    )
),
calendar as (
    select *, unnest(generate_series(first_day, last_day, interval 1 day))::date as day
    from finance_covered_months
),
daily as (
    select
        month, greatest(first_day, least(day, last_day)) as day,
        {'team': team, 'scope': scope, 'currency': currency} as payer,
        sum(cost_units) as cost_units,
        sum(cost_units) filter (day between first_day and last_day) / to_units(1) as paced,
        sum(committed_units) filter (day between first_day and last_day) / to_units(1)
            as committed,
        -- Monthly fees are booked ahead, on days after the last day of usage data.
        sum(cost_units) filter (day > last_day) / to_units(1) as booked_ahead
    from finance_budget_spend join finance_covered_months using (month)
    group by 1, 2, 3
),
-- One provider's data may stop days before another's. Estimate the missing days, rather than treat
-- them as free.
lagging as (
    select
        {'team': team, 'scope': scope, 'currency': currency} as payer, provider, ends,
        least(7, ends - starts) as days_seen,
        sum(cost_units) / to_units(days_seen) as paced,
        sum(committed_units) / to_units(days_seen) as committed
    from finance_budget_spend as spend
    join finance_watermarks using (provider)
    join finance_covered_months using (month)
    where spend.day between greatest(starts, ends - 7) and ends - 1
        and ends >= least(data_ends - 7, date_trunc('month', data_ends))
    group by payer, provider, starts, ends
),
unreported as (
    select month, day, payer, sum(paced) as assumed, sum(committed) as assumed_committed
    from calendar join lagging on day > ends
    group by all
),
filled as (
    select
        month, day, payer, month_ends - day as days_left,
        coalesce(cost_units, 0) as cost_units,
        -- The data's last day may be incomplete, so it is left out of the pace.
        day = data_ends and day < month_ends as may_be_partial,
        if(may_be_partial, null, coalesce(paced, 0) + coalesce(assumed, 0)) as paced_cost,
        if(may_be_partial, null, coalesce(committed, 0) + coalesce(assumed_committed, 0))
            as committed_cost,
        if(may_be_partial, coalesce(paced, 0) + coalesce(assumed, 0), null) as partial_day_cost,
        coalesce(sum(assumed) over month_so_far, 0) as assumed_so_far,
        coalesce(sum(assumed_committed) over month_so_far, 0) as committed_so_far,
        coalesce(booked_ahead, 0) as booked_ahead
    from calendar cross join series
    left join daily using (month, day, payer)
    left join unreported using (month, day, payer)
    window month_so_far as (partition by payer, month order by day)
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
        week as (partition by payer order by day - may_be_partial::integer
            range between interval 6 days preceding and current row),
        fortnight as (partition by payer order by day - may_be_partial::integer
            range between interval 13 days preceding and current row)
),
projected as (
    select month, day, payer, cost, [
        case when days_left = 0 then cost when has_history then cost + round(
            outlook[2] + greatest(0, outlook[1] * days_left - booked_ahead)
            + greatest(0, outlook[1] - coalesce(partial_day_cost, outlook[1])), 2)::decimal(38, 2)
        end
        -- Each pair is the cost per remaining day, and the cost of past days not reported yet.
        for outlook in [
            [least(committed_pace, pace), least(committed_so_far, assumed_so_far)],
            [least(pace, greatest(extremes[1], committed_pace)), assumed_so_far],
            [pace, assumed_so_far],
            [greatest(pace, extremes[2]), assumed_so_far]
        ]
    ] as by_month_end
    from paces
)
select
    projected.month, day, payer.team, payer.scope, payer.currency, budget, cost,
    by_month_end[1] as committed_floor, by_month_end[2] as forecast_low,
    by_month_end[3] as forecast, by_month_end[4] as forecast_high
from projected
left join finance_monthly_budgets as given on given.month = projected.month
    and {'team': given.team, 'scope': given.scope, 'currency': given.currency} = payer
qualify budget is not null or bool_or(cost <> 0) over (partition by payer, projected.month)
