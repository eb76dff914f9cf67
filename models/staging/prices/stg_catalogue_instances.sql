-- Grain: one row per catalogue entry, fetched price or polled machine type.
-- Of the rows that match, use the lowest position: the user's entries, fetched prices, then
-- built-in entries.
-- Prices are on demand.
with fetched as (
    select provider, instance_type, region, gpu_model, gpu_count, currency, priced_on,
        if(purchase_option = 'on_demand', per_hour, null) as list_price_per_hour
    from stg_price_records
    qualify row_number() over (
        partition by provider, instance_type, region
        order by list_price_per_hour is null, priced_on desc, purchase_option
    ) = 1
),
polled as (
    select distinct provider, instance_type, gpu_model, gpu_count from stg_instance_spans
),
entries as (
    select *, if(is_built_in, 3, 1) as rank from catalogue_instances
    union all by name select *, if(list_price_per_hour is null, 4, 2) as rank from fetched
    union all by name select *, 5 as rank from polled
)
select
    row_number() over (order by rank, position, provider, instance_type, region, gpu_count)
        as position,
    provider, instance_type, region, list_price_per_hour, currency, priced_on,
    -- Prefer the catalogue's GPU names, which are more exact: AWS gives both sizes of A100 one
    -- name.
    if(rank = 1, gpu_model, first(gpu_model ignore nulls) over known_first) as gpu_model,
    if(rank = 1, gpu_count, first(gpu_count ignore nulls) over known_first) as gpu_count
from entries
window known_first as (
    partition by lower(provider), lower(instance_type)
    order by position nulls last, rank, region, gpu_count
    rows between unbounded preceding and unbounded following
)
qualify first(gpu_count ignore nulls) over known_first is not null
