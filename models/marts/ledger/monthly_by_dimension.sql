-- Kept: for each month
with by_values as (
    select month, dimension_values, currency, category, is_waste, cost_basis,
        sum(gpu_us) as gpu_us, sum(cost) as cost
    from core_ledger where len(dimension_values) > 0 group by all
),
totals as (
    select month, dimension, value, currency,
        monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as figures,
        sum(if(category = 'non_gpu', 1, 0) * cost) as non_gpu_cost
    from (
        select *, unnest(getvariable('dimension_names')) as dimension, unnest(dimension_values) as value
        from by_values
    )
    group by all
)
select * exclude (figures), figures.* from totals order by all
