-- Grain: one row per invoice month, day, machine, attempt and verdict.
-- Promise: the rows of a period's charge add up to it exactly, in money and in GPU time.
with weighted as (
    select
        *,
        sum(weight) over (
            partition by period_id
            order by day, attempt_id, category, reason, reserved_for, is_estimated, weight
            rows unbounded preceding
        ) as running_weight,
        sum(weight) over (partition by period_id) as total_weight,
        count(attempt_id) over (partition by period_id) > 0 as has_runs
    from core_period_usage
)
select
    month, day, provider, account, resource_id, host,
    -- Where runs show who held a split node, the namespaces do not also pay for its free GPUs.
    coalesce(if(has_runs and attempt_id is null, null, split_tag_set_id), tag_set_id) as tag_set_id,
    attempt_id, category, reason, reserved_for,
    is_estimated, charge.currency, charge.purchase_option, instance_type, gpu_model,
    sum(prorate(gpu_us, weight, running_weight, total_weight)) as gpu_us,
    sum(prorate(cost_units, weight, running_weight, total_weight)) as cost_units
from weighted
join core_period_charges as charge using (period_id)
join core_billed_periods using (period_id)
left join core_period_hosts using (period_id)
where is_other_months is not true
group by all
