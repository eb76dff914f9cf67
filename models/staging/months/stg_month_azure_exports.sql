-- Grain: one row per month, and Azure subscription and invoice month of the lines that it reads.
-- Replaces: stg_bill_azure_exports
select build_month, export.* replace (
    if(amortised_until > epoch_ms(last_ms), epoch_ms(last_ms), amortised_until) as amortised_until
)
from stg_bill_azure_exports as export
join (select distinct build_month, month from stg_month_resources) using (month)
join stg_month_extents using (build_month)
