-- Grain: one row per invoice month, day, provider, team and currency. Team NULL is all teams.
-- A dimension's value that has a budget gets rows too, under its `scope`, as `name=value`.
-- Money is in the reporting currency wherever the user gave a rate.
with converted as (
    select
        month, day, coalesce(provider, '') as provider, team, is_committed, dimensions,
        coalesce(reporting_currency, currency) as currency,
        converted_units(cost_units, rate) as cost_units
    from finance_daily_charges left join exchange_rates using (month, currency)
    where part not in ('non_gpu', 'tax', 'support') and cost_units is not null
)
select month, day, provider, team, currency, sum(cost_units) as cost_units,
    sum(if(is_committed, cost_units, 0)) as committed_units
from converted
group by month, day, provider, currency, rollup (team)
union all by name
select month, day, provider, scope, currency, sum(cost_units) as cost_units,
    sum(if(is_committed, cost_units, 0)) as committed_units
from converted
join (
    select dimension, lower(value) as value_key, min(dimension || '=' || value) as scope
    from given_budgets where dimension is not null group by all
) on lower(dimensions[dimension]) = value_key
group by all
