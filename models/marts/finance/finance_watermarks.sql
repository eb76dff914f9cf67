-- Grain: one row per provider ('' for owned hardware), with its first and last day of priced usage.
with used_days as (
    select provider, day from finance_daily_spend
    where gpu_us is distinct from 0 and cost_units is not null
    union all
    select provider, unnest([first_used_on, last_used_on]) from finance_bill_totals
    where first_used_on is not null
)
select coalesce(provider, '') as provider, min(day) as starts, max(day) as ends
from used_days
group by all
