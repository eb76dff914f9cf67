-- Kept: for each month
with totals as (
    select month, team, currency,
        monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as figures
    from core_ledger
    where category <> 'non_gpu'
    group by all
)
select * exclude (figures), figures.* from totals order by all
