-- Grain: one row per month, provider, machine type, region and way of buying: its price then.
-- Replaces: stg_price_records
-- That is the last one fetched by the month's end, else the first one after it. A much later price
-- counts only for a type that the catalogue has no price for.
select build_month, price.*
from stg_price_records as price, stg_month_windows
where epoch_ms(priced_on::timestamp) < end_ms + horizon_ms() or lower(instance_type) not in (
    select lower(instance_type) from catalogue_instances where list_price_per_hour is not null
)
qualify row_number() over (
    partition by build_month, provider, instance_type, region, purchase_option
    order by epoch_ms(priced_on::timestamp) >= end_ms, abs(epoch_ms(priced_on::timestamp) - end_ms)
) = 1
