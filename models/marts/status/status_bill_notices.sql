-- Grain: one row per notice about the lines of a bill.
-- Kept: for each month
select 'unknown_gpu_type' as kind, coalesce(instance_type, gpu_model, resource_id) as subject,
    'It is not in the GPU catalogue. Its cost is kept, but its GPU count is unknown unless '
    || 'samples show it. Add it under [[catalogue.instances]] in gpuledger.toml.' as message,
    true as is_warning
from core_billed_periods where gpu_count is null and is_in_month(start_ms)

union
select 'free_gpu_hours', coalesce(instance_type, gpu_model, provider),
    'Some of its hours cost nothing on the bill. If they were prepaid, load the bill that has the '
    || 'fee; until then their waste looks free too.', true
from core_billed_periods
semi join (
    select period_id from core_period_charges group by period_id having bool_and(cost_units = 0)
) using (period_id)
where is_in_month(start_ms)
