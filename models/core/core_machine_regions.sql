-- Grain: one row per billed GPU machine and type that it has had.
select provider, resource_id, instance_type, max(region) as region, max(gpu_count) as gpu_count
from stg_bill_lines
where role = 'machine'
group by all
