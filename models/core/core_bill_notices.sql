-- Grain: one row per notice about the lines of a bill.
select 'unknown_gpu_type' as kind, coalesce(instance_type, gpu_model, resource_id) as subject,
    'It is not in the GPU catalogue. Its cost is kept, but its GPU count is unknown unless '
    || 'samples show it. Add it under [[catalogue.instances]] in gpuledger.toml.' as message,
    true as is_warning
from core_billed_periods where gpu_count is null

union
select 'fee_not_spread', coalesce(usage_type, description),
    'This prepaid fee is booked as unobserved on its own dates, '
    || 'and the hours that it bought look free.', true
from stg_bill_lines where role = 'adjustment' and measures = 'reservation'
