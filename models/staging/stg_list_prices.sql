-- Grain: one row per provider, machine type, region and way of buying, with its latest price.
-- A type with no known price has one row, whose region and per_hour are NULL.
select
    lower(provider) as provider, instance_type, region, 'on_demand' as purchase_option, gpu_model,
    gpu_count, list_price_per_hour as per_hour, currency, priced_on
from catalogue_instances
qualify row_number() over (partition by lower(provider), instance_type, region order by position) = 1
