-- Grain: one row per adjustment and billed period that it changes the price of.
-- period_id is NULL where the bill has no such period.
-- Promise: the rows of an adjustment add up to it exactly.
with adjustments as (
    select row_number() over (order by adjustment) as adjustment_id, adjustment.*
    from (
        select
            month, provider, account, currency, resource_key, instance_type, tag_set_id,
            start_ms, end_ms,
            measures = 'dedicated_host' as is_dedicated_host,
            coalesce(
                if(is_dedicated_host, dedicated_family, null), resource_key,
                concat(account, ' ') || coalesce(instance_type, gpu_model)
            ) as target,
            if(k8s_namespace is null, null, tag_set_id) as split_tag_set_id,
            max(resource_id) as resource_id,
            to_units(sum(effective_cost)) as cost_units
        from stg_bill_lines
        where role = 'adjustment' and effective_cost <> 0 and measures <> 'reservation'
        group by all
        having cost_units <> 0
    ) as adjustment
),
-- A discount with no resource id goes to the account's machines of its type. If some of those have
-- the same tags, it goes to them alone. A Dedicated Host's cost goes to the GPUs on it.
wanted as (
    select *, unnest(days_of(start_ms, end_ms)) as day from adjustments
),
offered as (
    select *, unnest(days_of(start_ms, end_ms)) as day
    from (
        select period_id, provider, tag_set_id, start_ms, end_ms, billed_ms, gpu_count,
            unnest([
                resource_key, dedicated_family,
                concat(account, ' ') || coalesce(instance_type, gpu_model)
            ]) as target
        from core_billed_periods
    )
    semi join wanted using (target)
),
matches as (
    select distinct
        adjustment_id, period_id,
        overlap_ms(
            wanted.start_ms, greatest(wanted.end_ms, wanted.start_ms + 1),
            offered.start_ms, offered.end_ms
        ) / greatest(1, offered.end_ms - offered.start_ms) as adjusted_share,
        ceil(billed_ms * adjusted_share * if(is_dedicated_host, coalesce(gpu_count, 1), 1))::bigint
            as weight
    from wanted join offered using (provider, target, day)
    where weight > 0
    qualify rank() over (partition by adjustment_id order by coalesce(
        resource_key is null and wanted.tag_set_id = offered.tag_set_id, false
    ) desc) = 1
)
select
    adjustments.* exclude (cost_units), period_id,
    if(period_id is null, cost_units, prorate(
        cost_units, weight,
        sum(weight) over (partition by adjustment_id order by period_id),
        sum(weight) over (partition by adjustment_id)
    )) as cost_units
from adjustments left join matches using (adjustment_id)
