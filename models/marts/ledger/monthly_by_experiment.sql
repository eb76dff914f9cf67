-- Kept: for each month
with totals as (
    select month, experiment, team, currency,
        monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as figures
    from core_ledger
    where attempt_key is not null
    group by all
)
select * exclude (figures), figures.* from totals order by all
