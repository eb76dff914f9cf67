-- Sharing cost between teams must change no total.
with amounts as (
    select month, currency, cost_basis, total as charged, 0 as booked from chargeback
    union all
    select month, currency, cost_basis, 0, cost from ledger
)
select month, currency, cost_basis, sum(charged) as charged, sum(booked) as booked
from amounts
group by all
having sum(charged) <> sum(booked)
