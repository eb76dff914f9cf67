with converted as (
    select
        month, provider, cost_basis, category, gpu_us, has_known_hours,
        if(category in ('unused_commitment', 'overhead'), category, 'gpu_time') as item,
        gpu_model, purchase_option,
        coalesce(reporting_currency, currency) as currency,
        converted_units(cost_units, rate) as cost_units
    from finance_daily_spend left join exchange_rates using (month, currency)
    where category <> 'non_gpu'
)
select
    month, provider, gpu_model, purchase_option, item, cost_basis, currency,
    unnest(monthly_totals(category, is_waste(category), cost_basis, gpu_us, from_units(cost_units))),
    if(bool_and(has_known_hours),
        try_cast(sum(cost_units) / nullif(sum(gpu_us), 0) * hour_us() / to_units(1) as decimal(38, 6)), null)
        as cost_per_gpu_hour
from converted
group by month, provider, gpu_model, purchase_option, item, cost_basis, currency
order by month, provider, gpu_model, purchase_option, item, cost_basis, currency
