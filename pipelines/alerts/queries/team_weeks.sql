-- Grain: one row per team and unit, with the week to `$last_day` and the week before.
select team, cost is not null as is_priced, currency,
    sum(size) filter (is_recent) as total,
    coalesce(sum(size) filter (is_recent and is_waste), 0) as waste,
    coalesce(sum(size) filter (is_recent and category = 'unobserved'), 0) as unobserved,
    coalesce(sum(size) filter (not is_recent), 0) as before
from (
    select *, day > $last_day - 7 as is_recent,
        coalesce(cost, gpu_hours::decimal(38, 12)) as size
    from ledger where day between $last_day - 13 and $last_day and category <> 'non_gpu'
)
group by all having total > 0 order by team, is_priced desc, currency
