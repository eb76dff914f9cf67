-- Grain: one row per provider ('' for owned hardware), with its first and last day of priced usage.
-- Fees and taxes are dated over a whole month in advance, so only usage shows where the data ends.
with used_days as (
    select provider, day from finance_daily_spend
    where gpu_us is distinct from 0 and cost_units is not null
    union all
    select provider, started_at::date from stg_bill_lines
    where charge_type = 'Usage' and not is_unused and end_ms - start_ms <= day_ms()
        and strftime(started_at, '%Y-%m') = month
)
select coalesce(provider, '') as provider, min(day) as starts, max(day) as ends
from used_days
group by all
