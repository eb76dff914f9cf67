-- Grain: one row per month of the ledger, with the days of it that the data covers.
-- Fees and taxes are dated over a whole month in advance, so only usage shows how far data reaches.
with used_days as (
    select day from core_daily_spend where gpu_us is distinct from 0
    union all
    select started_at::date from stg_bill_lines
    where charge_type = 'Usage' and not is_unused and end_ms - start_ms <= day_ms()
        and strftime(started_at, '%Y-%m') = month
),
reach as (select min(day) as data_starts, max(day) as data_ends from used_days),
months as (
    select distinct month, (month || '-01')::date as month_starts,
        last_day(month_starts) as month_ends
    from core_daily_spend
),
clipped as (
    select months.*, data_starts, data_ends,
        -- A month with no usage at all, such as one of late credits, is taken as whole.
        if(data_starts between month_starts and month_ends, data_starts, month_starts)
            as first_day,
        if(data_ends between month_starts and month_ends, data_ends, month_ends) as last_day
    from months, reach
)
select *, last_day - first_day + 1 as days, month_ends - last_day as days_left,
    days < day(month_ends) as is_part_month,
    strftime(month_starts - 1, '%Y-%m') as previous_month
from clipped
