-- Grain: one row per month of use, invoice month, resource and kind of charge.
-- A summary of all the bills, from which each month finds what it needs of the others.
with charges as (
    select
        date_trunc('month', started_at) as used_in, month, billing_account, account, resource_id,
        resource_name, tags, charge_type, is_correction, is_unused, commitment_id, commitment_kind,
        provider, format, usage_type, description, instance_type, unit, operation, region, service,
        stated_measure, gpu_count > 0 as has_gpus,
        max(quantity * hour_ms() / nullif(epoch_ms(ended_at) - epoch_ms(started_at), 0))
            as most_per_hour,
        epoch_ms(min(started_at)) as first_ms,
        epoch_ms(max(ended_at)) as last_ms,
        sum(effective_cost) as effective_cost
    from bill_lines
    group by all
),
names as (
    select (format, tags) as tag_set, min(nullif(trim(tag.value ->> '$'), '')) as name_tag
    from (select distinct format, tags from charges), json_each(tags) as tag
    where billed_tag_key(tag.key, format) = 'name'
    group by all
)
select
    epoch_ms(used_in::timestamp) as used_in_ms, month, provider, billing_account, account,
    resource_id, resource_name, name_tag, charge_type, is_unused, commitment_id, commitment_kind,
    first_ms, last_ms, effective_cost, measures,
    measures = 'machine_time' and most_per_hour * hours_per_unit > 1.02 as bills_several_machines,
    coalesce(if(format = 'costs', has_gpus, names_a_gpu or has_gpus), false) as is_gpu,
    is_gpu and measures in ('machine_time', 'gpu_time') and charge_type like '%Usage'
        and not is_correction and not is_unused as is_gpu_use
from charges
join stg_bill_meters as meter on meter.meter = meter_of(charges)
left join names on tag_set = (format, tags)
