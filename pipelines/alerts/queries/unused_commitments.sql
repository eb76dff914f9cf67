-- Grain: one row per team, provider and currency with commitments unused in the week to `$last_day`.
select * from (
    select team, provider, currency,
        sum(cost) filter (category = 'unused_commitment') as unused,
        sum(sum(cost) filter (purchase_option = 'on_demand' and gpu_hours > 0))
            over (partition by provider, currency) as on_demand
    from ledger where day between $last_day - 6 and $last_day and cost_basis = 'bill'
    group by team, provider, currency
)
where unused > 0 order by all
