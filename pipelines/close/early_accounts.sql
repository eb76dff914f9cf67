-- Grain: that of `spend_by_account`, from the snapshot of a month that 0.1.0 closed.
-- Its chargeback names no provider, so the ledger gives them. What sharing moved between teams has a
-- provider only where there was just one.
with booked as (
    select month, team, provider, currency, cost_basis, sum(cost) as cost
    from ledger where cost is not null group by all
),
moved as (
    select month, team, currency, cost_basis, total as cost from chargeback where total is not null
    union all
    select month, team, currency, cost_basis, -cost from booked
),
only_providers as (
    select (currency, cost_basis) as pool, min(provider) as provider
    from booked group by all having count(distinct coalesce(provider, '')) = 1
),
charges as (
    from booked
    union all by name
    select moved.*, provider from moved left join only_providers on pool = (currency, cost_basis)
)
select month, coalesce(codes.ledger_code, expense_account) as account, team, cost_centre, provider,
    currency, cost_basis, sum(cost) as cost
from charges
left join (select distinct team, cost_centre, ledger_code from chargeback) as codes using (team)
cross join finance_options
group by all
having sum(cost) <> 0
