-- Grain: one row per month of the ledger, with the days of it that the priced data covers.
with data_range as (select min(starts) as data_starts,
    max(ends) as data_ends from finance_watermarks),
months as (
    select distinct month, (month || '-01')::date as month_starts,
        last_day(month_starts) as month_ends
    from finance_daily_spend
),
clipped as (
    select months.*, data_ends,
        -- A month with no usage at all, such as one with only late credits, counts as complete.
        if(data_starts between month_starts and month_ends, data_starts, month_starts)
            as first_day,
        if(data_ends between month_starts and month_ends, data_ends, month_ends) as last_day
    from months, data_range
)
select *, last_day - first_day + 1 as days, month_ends - last_day as days_left,
    days < day(month_ends) as is_part_month,
    strftime(month_starts - 1, '%Y-%m') as previous_month
from clipped
