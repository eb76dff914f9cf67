-- Published: by month
with moves as (
    select *, {'month': month, 'team': team, 'category': category, 'currency': currency,
        'is_priced': is_priced} as line
    from close_restated_moves
),
-- Rounding can leave a cause with a millionth or less. Add that to the line's largest cause.
without_dust as (
    select * replace (
        if(abs(units) > to_units(0.000001), cause,
            arg_max(cause, (abs(units), cause)) over (partition by line)) as cause
    )
    from moves
),
changes as (
    select * exclude (units), sum(units) as units
    from without_dust group by all
    -- Hours are floats in the ledger, and may differ by a microsecond.
    having abs(sum(units)) > if(is_priced, 0, 1000)
),
closed as (
    select {'month': month, 'team': team, 'category': category, 'currency': currency,
        'is_priced': cost is not null} as line, sum(cost) as closed_cost
    from closed_entries join close_changed_months using (month, revision)
    group by all
)
select
    month, revision, team, category, currency, cause,
    if(is_priced, from_units(units), null) as difference,
    if(is_priced, null, units / hour_us()) as unpriced_gpu_hours,
    coalesce(closed_cost, 0) + sum(difference) over (partition by line order by cause desc)
        as cost_after,
    cost_after - difference as cost_before
from changes
join closed_months using (month)
left join closed using (line)
where is_latest
order by month, team, category, currency, cause desc
