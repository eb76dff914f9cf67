-- Kept: for each month
with totals as (
    select month, team, currency,
        monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as figures,
        energy_totals(
            sum(energy_uj), sum(energy_uj) filter (is_waste), bool_or(category <> 'unobserved')
        ) as energy,
        coalesce(sum(power_us), 0) / hour_us() as power_gpu_hours
    from core_ledger
    where category <> 'non_gpu'
    group by all
)
select * exclude (figures, energy), figures.*, energy.* from totals order by all
