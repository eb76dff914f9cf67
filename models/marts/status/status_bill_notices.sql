-- Grain: one row per notice about the lines of a bill.
-- Kept: for each month
select 'unknown_gpu_type' as kind, coalesce(instance_type, gpu_model, resource_id) as subject,
    'It is not in the GPU catalogue. Its cost is kept, but its GPU count is unknown unless '
    || 'samples show it. Add it under [[catalogue.instances]] in gpuledger.toml.' as message,
    true as is_warning
from core_billed_periods where gpu_count is null and not lacks_gpu_hours and is_in_month(start_ms)

union
select 'no_gpu_hours', provider,
    'Its bill gives cost but not GPU-hours, so those are left out of the totals. ' || case provider
        when 'aws' then 'A Cost and Usage Report would add them, with machines, teams and waste.'
        when 'runpod' then 'Its v1 history by pod would add them, once samples show each pod''s GPUs.'
        else 'An export with each machine''s hours and GPUs would add them, and let runs be matched.'
    end, true
from core_billed_periods
semi join (from core_period_charges where gpu_us is null) using (period_id)
where lacks_gpu_hours and is_in_month(start_ms)

union
select 'free_gpu_hours', coalesce(instance_type, gpu_model, provider),
    'Some of its hours cost nothing on the bill. If they were prepaid, load the bill that has the '
    || 'fee; until then their waste looks free too.', true
from core_billed_periods
semi join (
    select period_id from core_period_charges group by period_id having bool_and(cost_units = 0)
) using (period_id)
where is_in_month(start_ms) and provider not in (select provider from contracts)
