-- Grain: one row per machine type and region that has a list price to compare with another's.
-- Government and Chinese regions are closed to other accounts, so they are compared only among
-- themselves.
with prices as (
    select *, regexp_extract(region, '(?i)gov|^cn-|^china') as realm
    from stg_list_prices
    where purchase_option = 'on_demand' and per_hour > 0 and region is not null
)
select
    provider, instance_type, currency, here.region, here.per_hour,
    arg_min(there.region, (there.per_hour, there.region)) as best_region,
    min(there.per_hour) as best_per_hour,
    -- A smaller gap would not pay for moving the data.
    if(best_per_hour <= 0.95 * here.per_hour, 1 - best_per_hour / here.per_hour, 0) as region_share
from prices as here join prices as there using (provider, instance_type, currency, realm)
where there.region <> here.region
group by provider, instance_type, currency, here.region, here.per_hour
