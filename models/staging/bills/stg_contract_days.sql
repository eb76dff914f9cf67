-- Grain: one row per contract and day of its term, from the first month with data to the last day.
with spans as (
    select first_ms, last_ms from stg_host_months
    union all select first_ms, last_ms from stg_bill_resources where charge_type like '%Usage'
    union all select day * day_ms(), (day + 1) * day_ms() from stg_metered_usage
),
loaded as (
    select month_start_ms(min(first_ms)) as start_ms, max(last_ms) as end_ms from spans
)
select position as rate_position, day, gpus::bigint * 24 * hour_us() as bought_us
from (select unnest(days_of(start_ms, end_ms)) as day from loaded where start_ms is not null)
join rate_card on is_valid_on(date_of(day), valid_from, valid_to)
join contracts using (position)
