-- Grain: one row per billed GPU machine and type that it has had.
-- Lines with no resource id may come from several regions. The region is then NULL.
select provider, resource_id, instance_type, max(gpu_count) as gpu_count,
    if(count(distinct region) = 1, min(region), null) as region
from stg_bill_lines
where role = 'machine'
group by all
