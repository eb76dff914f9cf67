-- Grain: one row per bill line, and per line that amortisation adds.
-- `role` says how the ledger treats it:
--   machine     buys GPU time
--   adjustment  changes the price of GPU time and buys none: a correction, a discount, a VM's cores
--   unused      the unused part of a commitment
--   overhead    storage and transfer of a GPU machine
--   non_gpu     the rest
with amortised as (
    select line_key, min(columns('^commitment_(id|kind)$')) from stg_bill_amortisation group by all
),
stated as (
    select
        line.* replace (
            coalesce(amortised.commitment_id, line.commitment_id,
                if(is_unused, reservation_id, null)) as commitment_id,
            coalesce(amortised.commitment_kind, line.commitment_kind,
                if(is_unused and line.commitment_id is null, 'capacity_reservation', null))
                as commitment_kind,
            if(amortised.line_key is not null or is_unused, 'committed', purchase_option)
                as purchase_option,
            -- Azure's actual export gives billed cost, and its amortised export the rest.
            coalesce(billed_cost, if(has_actual or is_unused and payer_has_actual, 0, null))
                as billed_cost
        ),
        coalesce(cost_type = 'actual' and (
            started_at < amortised_until
            or payer_has_amortised and line.commitment_kind is not null and charge_type <> 'Usage'
        ), false) as is_only_billed
    from bill_lines as line
    left join amortised on line_key = hash(
        account, resource_id, usage_type, description, charge_type, started_at,
        effective_cost, covered_quantity
    )
    left join stg_bill_azure_exports as azure on cost_type is not null and azure.month = line.month
        and azure.billing_account is not distinct from line.billing_account
        and azure.account is not distinct from line.account
),
all_lines as (
    select stated.* replace (
        coalesce(azure_id, resource_id) as resource_id,
        if(is_only_billed, 0, effective_cost) as effective_cost,
        if(is_only_billed, null, quantity) as quantity,
        if(is_only_billed, null, list_cost) as list_cost
    ), false as is_amortisation
    from stated
    left join stg_azure_ids on azure_key = if(provider = 'azure', lower(resource_id), null)
    union all by name
    select * exclude (line_key), false as is_only_billed, true as is_amortisation
    from stg_bill_amortisation
    union all by name
    -- Takes a contract's fee out of effective cost. `core_contract_usage` spreads its price.
    select line.* replace (
        'Amortisation' as charge_type, -effective_cost as effective_cost,
        from_units(0) as billed_cost, null as list_cost, null as quantity
    ), false as is_only_billed, true as is_amortisation
    from bill_lines as line
    semi join (from stg_bill_meters where contract is not null) as fee on fee.meter = meter_of(line)
    where charge_type <> 'Tax' and effective_cost <> 0
),
described as (
    select
        line.* exclude (currency, instance_type, gpu_model, gpu_count, purchase_option) replace (
            coalesce(contract, commitment_id) as commitment_id,
            if(contract is null, commitment_kind, 'contract') as commitment_kind
        ),
        is_final, dedicated_family, other_accelerator, looks_like_a_gpu,
        purchase_option_of(purchase_option) as purchase_option,
        case
            when is_amortisation then 'amortisation'
            when charge_type = 'Tax' then 'tax'
            when charge_type = 'Credit' then 'credit'
            when charge_type = 'Refund' then 'refund'
            when charge_type like '%Discount' then 'discount'
            when service ilike '%support%' then 'support'
            when charge_type in ('RIFee', 'SavingsPlanRecurringFee', 'SavingsPlanUpfrontFee')
                or is_block_fee_type(usage_type) or contract is not null
                or charge_type in ('Fee', 'Purchase') and commitment_kind is not null
                then 'commitment_fee'
            when is_unused then 'unused_commitment'
            when is_correction or charge_type in ('Adjustment', 'Rounding', 'RoundingAdjustment')
                then 'correction'
            when charge_type like '%Usage' or charge_type = 'SavingsPlanNegation' then 'usage'
            else 'fee'
        end as line_kind,
        coalesce(line.currency, nullif(getvariable('assumed_currency'), '')) as currency,
        epoch_ms(started_at) as start_ms,
        epoch_ms(ended_at) as end_ms,
        lower(resource_id) as resource_key,
        -- Google's standard export has no resource ids, but gives each line its machine's type.
        coalesce(resource_key, if(line.format = 'gcp',
            line.instance_type || concat(' ', line.account, ' ', tag_set_id), null)) as machine_key,
        tag_set_id, name_tag, meter.instance_type, measures, list_price, k8s_namespace,
        -- These exports sum over a day or a month, so a line need not have run all that time.
        quantity is null and line.format not in ('aws_cur', 'azure', 'gcp', 'focus', 'costs')
            as has_unknown_hours,
        coalesce(known.gpu_model, line.gpu_model, meter.gpu_model) as gpu_model,
        coalesce(nullif(line.gpu_count, 0), meter.gpu_count) as gpu_count,
        if(line.format = 'costs', line.gpu_count > 0,
            names_a_gpu or coalesce(line.gpu_count > 0, false)) as names_a_gpu,
        coalesce(quantity * hours_per_unit, (end_ms - start_ms) / hour_ms()) as hours,
        charge_type in ('Usage', 'DiscountedUsage', 'SavingsPlanCoveredUsage')
            and not is_correction and not is_unused and not is_only_billed and hours > 0 as is_use
    from all_lines as line
    join stg_bill_meters as meter on meter.meter = meter_of(line)
    left join stg_bill_months as bill on bill.provider = line.provider and bill.month = line.month
        and bill.billing_account is not distinct from line.billing_account
    left join (
        select resource_key as polled_key, start_ms as from_ms, end_ms as to_ms, polled_tags
        from stg_polled_tags
    ) as polled on polled_key = polled_key_of(resource_id)
        and from_ms <= epoch_ms(started_at) and epoch_ms(started_at) < to_ms
    left join stg_tag_sets as tag_set on tag_set.format = line.format
        and tag_set.tags is not distinct from line.tags
        and tag_set.polled_tags is not distinct from polled.polled_tags
    left join stg_gpu_names as known on known.spelling = line.gpu_model
),
gpu_machines as (
    select distinct account, machine_key, name_tag, lower(resource_name) as machine_name
    from described
    where names_a_gpu and is_use and measures in ('machine_time', 'gpu_time')
    union all
    from stg_earlier_gpu_machines
),
placed as (
    select
        *,
        -- Azure bills a machine's data transfer to its scale set.
        coalesce(machine_key in (
            select unnest([machine_key, regexp_replace(machine_key, '/virtualmachines/\d+$', '')])
            from gpu_machines
        ), false) as is_on_gpu_machine,
        -- A volume has an id of its own, but usually carries its machine's Name tag.
        coalesce(starts_with(resource_key, 'vol-') and account || '/' || name_tag in (
            select account || '/' || name_tag from gpu_machines
        )
        or contains(resource_key, '/disks/') and account || '/' || machine_of_disk(resource_key)
            in (select account || '/' || machine_name from gpu_machines), false) as is_gpu_volume
    from described
),
with_roles as (
    select
        * exclude (
            is_on_gpu_machine, is_gpu_volume, is_use, machine_key, is_only_billed, is_amortisation
        ),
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
        -- Groups the lines of one machine and period. With no resource id, tags identify the
        -- machine.
        if(role = 'machine', {
            'provider': provider, 'resource_key': resource_key,
            'start_ms': start_ms, 'end_ms': end_ms,
            'account': account, 'instance_type': instance_type,
            'tag_set_id': if(resource_key is null, tag_set_id, null),
            'gpu_model': if(resource_key is null, gpu_model, null)
        }, null) as period_key
    from placed
),
-- A line with no quantity bills its whole period. Several such lines split the period evenly.
without_quantity as (
    select period_key, count(*) as lines from with_roles
    where quantity is null and period_key.resource_key is not null
    group by period_key
)
select with_roles.* replace (if(quantity is null, hours / coalesce(lines, 1), hours) as hours)
from with_roles left join without_quantity using (period_key)
