select
    month, team, currency, cost_basis, cost_centre, ledger_code,
    if(coalesce(sum(gpu_us), 0) = 0 and bool_or(has_unknown_hours), null, sum(gpu_us) / hour_us())
        as gpu_hours,
    if(cost_basis = 'none', null, 0) as nothing,
    from_units(coalesce(sum(cost_units) filter (part = 'direct'), nothing)) as direct,
    from_units(coalesce(sum(cost_units) filter (part = 'unallocated'), nothing)) as unallocated,
    from_units(coalesce(sum(cost_units) filter (part = 'overhead'), nothing)) as overhead,
    from_units(coalesce(sum(cost_units) filter (part in ('non_gpu', 'tax', 'support')), nothing))
        as non_gpu,
    from_units(coalesce(sum(cost_units), nothing)) as total
from finance_daily_charges
group by month, team, currency, cost_basis, cost_centre, ledger_code
order by month, team, currency, cost_basis, cost_centre, ledger_code
