-- Grain: one row per month of use and provider, with the days that its ledger covers.
-- Kept: for each month
select coalesce(build_month(), month) as month, provider, min(day) as data_from, max(day) as data_until,
    count(attempt_id) > 0 as has_runs
from core_ledger group by all
