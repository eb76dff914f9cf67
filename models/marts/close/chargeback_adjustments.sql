with latest as (select month, revision from closed_months where is_latest),
charges as (
    select month, team, cost_centre, currency, cost_basis, total as closed, 0 as today
    from closed_charges semi join latest using (month, revision)
    union all
    select month, team, cost_centre, currency, cost_basis, 0, total
    from chargeback semi join latest using (month)
),
totals as (
    select
        month, team, cost_centre, currency,
        sum(closed) as closed_total,
        sum(today) as current_total,
        sum(today - closed) as difference,
        sum(if(cost_basis = 'bill', 1, 0) * (today - closed)) as billed_difference
    from charges where cost_basis <> 'none'
    group by all
)
select * from totals join latest using (month)
-- Sharing and rounding can move a millionth or less when nothing has changed.
where greatest(abs(difference), abs(billed_difference)) > 0.000001
order by month, team, cost_centre, currency
