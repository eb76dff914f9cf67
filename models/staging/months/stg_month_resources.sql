-- Grain: one row per month and row of `stg_bill_resources` whose lines it may read.
select distinct build_month, resource.*
from stg_bill_resources as resource
join stg_month_bill_ranges on first_ms < to_ms and from_ms <= last_ms
