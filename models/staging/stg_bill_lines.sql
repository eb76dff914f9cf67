-- Grain: one row per bill line.
-- `role` says how the ledger treats it:
--   machine     buys GPU time
--   adjustment  changes the price of GPU time and buys none: a correction, a discount, a VM's cores
--   unused      the unused part of a commitment
--   overhead    storage and transfer of a GPU machine
--   non_gpu     the rest
with described as (
    select
        line.* exclude (currency, instance_type, gpu_model, gpu_count),
        coalesce(line.currency, nullif(getvariable('assumed_currency'), '')) as currency,
        epoch_ms(started_at) as start_ms,
        epoch_ms(ended_at) as end_ms,
        lower(resource_id) as resource_key,
        tag_set_id, name_tag, meter.instance_type, measures, list_price,
        coalesce(known.gpu_model, line.gpu_model, meter.gpu_model) as gpu_model,
        coalesce(nullif(line.gpu_count, 0), meter.gpu_count) as gpu_count,
        if(line.format = 'costs', line.gpu_count > 0,
            names_a_gpu or coalesce(line.gpu_count > 0, false)) as names_a_gpu,
        coalesce(quantity * hours_per_unit, (end_ms - start_ms) / hour_ms()) as hours,
        charge_type in ('Usage', 'DiscountedUsage', 'SavingsPlanCoveredUsage')
            and not is_correction and not is_unused and hours > 0 as is_use
    from bill_lines as line
    join stg_bill_meters as meter on meter.meter = {
        'provider': provider, 'format': line.format, 'usage_type': usage_type,
        'description': description, 'instance_type': line.instance_type, 'unit': unit,
        'operation': operation, 'region': region
    }
    left join stg_tag_sets as tag_set on tag_set.tags = line.tags and tag_set.format = line.format
    left join stg_gpu_names as known on known.spelling = line.gpu_model
),
gpu_machines as (
    select distinct provider, account, resource_key, name_tag
    from described
    where names_a_gpu and is_use and measures in ('machine_time', 'gpu_time')
),
placed as (
    select
        *,
        coalesce(resource_key in (select resource_key from gpu_machines), false)
            as is_on_gpu_machine,
        -- A volume has an id of its own, but usually carries its machine's Name tag.
        coalesce(starts_with(resource_key, 'vol-') and account || '/' || name_tag in (
            select account || '/' || name_tag from gpu_machines
        ), false) as is_gpu_volume
    from described
),
with_roles as (
    select
        * exclude (is_on_gpu_machine, is_gpu_volume, is_use),
        case
            when charge_type = 'Tax' then 'non_gpu'
            when is_unused then 'unused'
            when charge_type = 'Credit' and resource_key is null then 'non_gpu'
            when operation similar to '(EKS|ECS).*' and not is_on_gpu_machine then 'non_gpu'
            when measures in ('machine_time', 'gpu_time') and names_a_gpu and is_use then 'machine'
            when charge_type in ('Fee', 'Purchase') and effective_cost = 0 then 'non_gpu'
            when measures = 'reservation'
                then if(names_a_gpu and effective_cost <> 0, 'adjustment', 'non_gpu')
            when measures <> 'other' and names_a_gpu then 'adjustment'
            when is_on_gpu_machine and (
                measures = 'machine_part'
                or measures = 'machine_time' and not is_use and instance_type is null
            ) then 'adjustment'
            -- The same machine, resized to a type with no GPU.
            when measures = 'machine_time' and instance_type is not null then 'non_gpu'
            when is_on_gpu_machine or is_gpu_volume then 'overhead'
            else 'non_gpu'
        end as role,
        -- Shared by the lines of one machine and period. With no resource id, tags stand in.
        if(role = 'machine', {
            'provider': provider, 'resource_key': resource_key,
            'start_ms': start_ms, 'end_ms': end_ms,
            'account': account, 'instance_type': instance_type,
            'tag_set_id': if(resource_key is null, tag_set_id, null)
        }, null) as period_key
    from placed
),
-- With no quantity a line bills its whole period, and several such lines bill it once.
without_quantity as (
    select period_key, count(*) as lines from with_roles
    where quantity is null and period_key.resource_key is not null
    group by period_key
)
select with_roles.* replace (if(quantity is null, hours / coalesce(lines, 1), hours) as hours)
from with_roles left join without_quantity using (period_key)
