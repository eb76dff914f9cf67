select * replace (tags::json as tags), role in ('machine', 'adjustment') as is_gpu
from stg_bill_lines
order by month, started_at, provider, resource_id, charge_type, usage_type, effective_cost
