with entries as (
    select month, team, currency, cost_basis, part, cost_units, 0 as gpu_us from finance_daily_charges
    union all
    select month, team, currency, cost_basis, part, null, gpu_us from finance_daily_spend
),
totals as (
    select
        month, team, currency, cost_basis,
        if(sum(gpu_us) = 0 and count(gpu_us) < count(*), null, sum(gpu_us) / hour_us())
            as gpu_hours,
        if(cost_basis = 'none', null, 0) as nothing,
        from_units(coalesce(sum(cost_units) filter (part = 'direct'), nothing)) as direct,
        from_units(coalesce(sum(cost_units) filter (part = 'unallocated'), nothing))
            as unallocated,
        from_units(coalesce(sum(cost_units) filter (part = 'overhead'), nothing)) as overhead,
        from_units(coalesce(sum(cost_units) filter (part = 'non_gpu'), nothing)) as non_gpu,
        from_units(coalesce(sum(cost_units), nothing)) as total
    from entries
    group by month, team, currency, cost_basis
),
centres as (
    select month, lower(team) as team_key, arg_min(given, position) as centre
    from finance_covered_months
    join given_cost_centres as given on is_valid_on(month_ends, valid_from, valid_to)
    group by all
)
select totals.*, centre.code as cost_centre,
    coalesce(centre.ledger_code, finance_options.ledger_code) as ledger_code
from totals
left join centres on centres.month = totals.month and team_key = lower(team)
cross join finance_options
order by totals.month, team, currency, cost_basis
