-- Kept: for each month
select
    month, team, provider, instance_type, gpu_model, currency,
    count(distinct coalesce(resource_id, host))::integer as machines,
    sum(gpu_us) / hour_us() as gpu_hours, sum(cost) as cost
from core_ledger
where category not in ('non_gpu', 'unused_commitment', 'overhead')
group by all
order by all
