-- Grain: one row per team, unit, waste category and day of `comparable_rows`.
-- Waste that only samples show is adjusted to the usual telemetry coverage of the first 28 days,
-- so that a change in coverage raises no alert. If coverage rose, assume that the waste was in the
-- newly sampled time. If it fell, assume that the unsampled time wasted at the usual rate.
with cells as (
    select
        payer, machine, is_held, day_number, category,
        coalesce(sum(value) filter (counted_as = category), 0) as waste,
        coalesce(sum(value) filter (not is_lost_work), 0) as needs_samples,
        coalesce(sum(value) filter (not is_lost_work and found <> 'unobserved'), 0) as seen,
        seen / nullif(needs_samples, 0) as coverage
    from comparable_rows, (select unnest($shown_by_samples) as category)
    group by payer, machine, is_held, day_number, category
),
baselines as (
    select
        payer, category, is_held, machine, grouping(is_held, machine) as rollup_level,
        {'coverage': quantile_disc(coverage, 0.5),
            'rate': coalesce(sum(waste) / nullif(sum(seen), 0), 0)} as baseline
    from cells where day_number < 28 and coverage is not null
    group by payer, category, rollup (is_held, machine)
    having rollup_level > 0 or count(*) >= 3
),
restated as (
    select
        cells.payer, cells.category, day_number,
        coalesce(own.baseline, alike.baseline, if(cells.is_held, overall.baseline, null),
            {'coverage': 1, 'rate': 0}) as usual,
        usual['coverage'] * needs_samples as usually_seen,
        if(seen >= usually_seen, greatest(0, waste - (seen - usually_seen)),
            greatest(waste, least(usual['rate'] * usually_seen, waste + usually_seen - seen)))
            as comparable
    from cells
    left join (from baselines where rollup_level = 0) as own using (payer, category, is_held, machine)
    left join (from baselines where rollup_level = 1) as alike using (payer, category, is_held)
    left join (from baselines where rollup_level = 3) as overall using (payer, category)
),
waste as (
    select payer, category, day_number, sum(comparable) as waste from restated group by all
    union all
    select payer, counted_as, day_number, sum(value)
    from comparable_rows
    where counted_as is not null and (is_lost_work or is_from_bill)
    group by all
),
totals as (
    select payer, team, is_priced, currency, day_number,
        sum(value) as total, bool_or(is_held) as has_runs
    from comparable_rows group by all
)
select team, is_priced, currency, category,
    list(day_number) as day_numbers, list(total) as totals, list(coalesce(waste, 0)) as wastes,
    count(*) filter (day_number < 28 and has_runs) * 2 >= count(*) filter (day_number < 28)
        as had_records
from totals
join (select distinct payer, category from waste where waste > 0) using (payer)
left join waste using (payer, category, day_number)
group by all
order by all
