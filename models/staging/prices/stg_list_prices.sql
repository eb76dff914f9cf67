-- Grain: one row per provider, machine type, region and way of buying, with its latest price.
-- A type with no known price has one row, whose region and per_hour are NULL.
with entries as (
    select * replace (lower(provider) as provider), list_price_per_hour as per_hour
    from stg_catalogue_instances
),
types as (
    select provider, instance_type, arg_min(columns('^gpu_(model|count)$'), position),
        count(per_hour) > 0 as is_priced
    from entries group by provider, instance_type
),
on_demand as (
    select * from entries where per_hour is not null
    qualify row_number() over (partition by provider, instance_type, region order by position) = 1
),
spot as (
    select * from stg_price_records
    where purchase_option = 'spot'
    qualify row_number() over (
        partition by provider, instance_type, region order by priced_on desc
    ) = 1
)
select provider, instance_type, region, 'on_demand' as purchase_option, gpu_model, gpu_count,
    per_hour, currency, priced_on
from on_demand
union all
select provider, instance_type, null, 'on_demand', gpu_model, gpu_count, null, null, null
from types where not is_priced
union all
select provider, instance_type, region, 'spot', types.gpu_model, types.gpu_count, per_hour,
    currency, priced_on
from spot join types using (provider, instance_type)
