-- Kept: for each month
-- Published: by month
select * replace (tags::json as tags), role in ('machine', 'adjustment') as is_gpu
from stg_bill_lines
where is_in_month(start_ms)
order by month, started_at, provider, resource_id, charge_type, usage_type, effective_cost
