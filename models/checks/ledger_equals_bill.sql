-- The ledger's billed rows must add up to the bill's effective cost, exactly.
with amounts as (
    select provider, month, currency, effective_cost as bill, 0 as ledger from billing_lines
    union all
    select provider, month, currency, 0, cost from ledger where cost_basis = 'bill'
)
select provider, month, currency, sum(bill) as bill, sum(ledger) as ledger
from amounts
group by all
having sum(bill) <> sum(ledger)
