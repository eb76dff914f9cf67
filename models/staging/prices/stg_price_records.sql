-- Grain: one row per provider, machine type, region, way of buying and day with a fetched price.
select price.* exclude (source_id)
from price_records as price join sources using (source_id)
qualify row_number() over (
    partition by provider, instance_type, region, purchase_option, priced_on
    order by ingest_number desc, price
) = 1
