-- Grain: one row per month, and provider, paying account and invoice month of its own or earlier lines.
-- Replaces: stg_bill_months
with invoiced as (
    select build_month, month from stg_month_resources where month_of(used_in_ms) <= build_month
    union select build_month, build_month from stg_month_windows
)
select build_month, provider, billing_account, month, is_final
from stg_bill_months join invoiced using (month)
