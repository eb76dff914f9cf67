-- Grain: one row per contract and month.
-- Kept: for each month
with days as (
    select rate_position, month_of(day * day_ms()) as month, sum(bought_us) as bought_us,
        date_of(min(day)) as first_day, date_of(max(day)) as last_day
    from stg_contract_days group by all
),
spent as (
    select rate_position, month, sum(cost_units) as spent_units,
        sum(if(category = 'unused_commitment', cost_units, 0)) as unused_units
    from (
        select rate_position, month, category, cost_units from core_contract_usage
        union all select rate_position, month, category, cost_units from core_metered_usage
        union all select rate_position, month, category, cost_units from core_unbilled_usage
    )
    group by all
)
select
    month, provider, contract, currency, valid_to::timestamp as ends_at, first_day, last_day,
    from_units(bought_us * to_units(per_gpu_hour) // hour_us()) as bought_cost,
    from_units(coalesce(unused_units, 0)) as unused_cost,
    from_units(spent_units) as spent_cost
from days join rate_card on position = rate_position left join spent using (rate_position, month)
