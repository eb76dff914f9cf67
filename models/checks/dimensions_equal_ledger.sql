-- Each dimension must add up to the ledger.
with amounts as (
    select month, dimension, currency, cost as by_dimension, 0 as booked from monthly_by_dimension
    union all
    select month, dimension, currency, 0, cost
    from (select month, currency, sum(cost) as cost from ledger group by all),
        (select distinct dimension from monthly_by_dimension)
)
select month, dimension, currency, sum(by_dimension) as by_dimension, sum(booked) as booked
from amounts
group by all
having sum(by_dimension) <> sum(booked)
