-- Grain: one row per invoice month, day, provider, team and currency. Team NULL is all teams.
-- Money is in the reporting currency wherever the user gave a rate.
with converted as (
    select
        month, day, coalesce(provider, '') as provider, team, is_cash,
        coalesce(reporting_currency, currency) as currency,
        if(coalesce(rate, 1) = 1, cost_units,
            cost_units // to_units(1) * to_units(rate)
            + cost_units % to_units(1) * to_units(rate) // to_units(1)) as cost_units
    from finance_daily_charges left join exchange_rates using (month, currency)
    where part <> 'non_gpu'
)
select month, day, provider, team, currency, sum(cost_units) as cost_units,
    sum(if(is_cash, 0, cost_units)) as committed_units
from converted
group by month, day, provider, currency, rollup (team)
