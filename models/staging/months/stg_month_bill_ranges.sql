-- Grain: one row per month and range of starts of the bill lines that it reads.
-- Besides its window, a month may need lines from further off, as context. They are never booked.
with billed as (
    select build_month, host,
        min(billed.first_ms) filter (billed.last_ms > start_ms) as next_billed_ms,
        max(used_in_ms) filter (used_in_ms < start_ms) as last_month_billed_ms
    from stg_billed_hosts as billed join stg_month_windows on billed.first_ms < widest_last_ms
    group by all
),
-- Hours that are not billed yet are priced at the machine's last rate, else as its first billed
-- hour would be. The rate needs that month's whole bill, since discounts are lines of their own.
unbilled as (
    select
        build_month,
        coalesce(last_month_billed_ms, next_billed_ms) as start_ms,
        coalesce(month_start_ms(last_month_billed_ms + horizon_ms()), next_billed_ms + 1) as end_ms
    from stg_host_months as seen
    join stg_month_windows as month on seen.first_ms < month.end_ms and month.start_ms < seen.last_ms
    join billed using (build_month, host)
    where coalesce(greatest(seen.first_ms, month.start_ms) < next_billed_ms, true)
),
-- A run that crosses the month's end may end with its spot machine, which only the bill names.
interrupted as (
    select build_month, day_start_ms(at_ms - clock_skew_ms()) as start_ms, at_ms + 1 as end_ms
    from (select distinct epoch_ms(interrupted_at) as at_ms from spot_interruptions)
    join (select build_month, max(last_ms) as runs_last_ms from stg_month_hosts group by all)
        on at_ms < runs_last_ms
    join (select build_month, last_ms from stg_month_windows) using (build_month)
    where at_ms >= last_ms
),
context as (
    select build_month as key, start_ms, end_ms from (from unbilled union from interrupted)
)
select build_month, first_ms as from_ms, last_ms as to_ms, false as is_context,
    {'first_ms': first_ms, 'end_ms': end_ms, 'last_ms': last_ms} as bounds
from stg_month_windows
union all
select build_month, span.start_ms, span.end_ms, true,
    {'first_ms': first_ms, 'end_ms': month.end_ms, 'last_ms': last_ms}
from (from join_spans(context, 0)) as span join stg_month_windows as month on build_month = key
