with lines as (
    select
        *,
        line_kind = 'commitment_fee' and not is_unused
            or line_kind = 'amortisation' and measures = 'reservation' and not is_unused as is_fee
    from finance_bill_totals
    where (commitment_id is not null or commitment_kind is not null) and line_kind <> 'tax'
    union all by name
    select
        month, provider, currency, contract as commitment_id, 'contract' as commitment_kind,
        ends_at as commitment_ends_at, 'usage' as line_kind, false as is_fee, 0 as billed_cost,
        first_day, last_day,
        unnest([false, true]) as is_unused,
        unnest([bought_cost - unused_cost, unused_cost]) as effective_cost
    from finance_contract_totals
),
totals as (
    select
        month, provider, commitment_id, commitment_kind as kind, currency,
        if(count(distinct instance_type) = 1 and kind <> 'savings_plan', min(instance_type), null)
            as instance_type,
        sum(if(line_kind in ('commitment_fee', 'unused_commitment', 'refund'), 1, 0) * billed_cost)
            as billed_cost,
        sum(if(is_fee or is_unused or line_kind = 'refund'
            -- The rest of such a line is what the commitment did not pay for.
            or kind in ('capacity_block', 'committed_use') and line_kind <> 'amortisation'
                and commitment_id <> 'flexible', 0, effective_cost)) as used_cost,
        sum(if(is_unused, effective_cost, 0)) as unused_cost,
        coalesce(bool_and(names_a_gpu) filter (is_unused or is_fee), false) as is_for_gpus,
        max(commitment_ends_at) as ends_at,
        min(first_day) filter (effective_cost <> 0) as first_day,
        max(last_day) filter (effective_cost <> 0) as last_day,
        if(bool_and(on_demand_cost is not null) filter (role = 'machine'),
            sum(on_demand_cost), null) as listed_cost,
        arg_max(gpu_share_units, (abs(effective_cost), gpu_share_units)) as gpu_share_units
    from lines
    group by month, provider, commitment_id, commitment_kind, currency
)
select
    * exclude (is_for_gpus, ends_at, gpu_share_units),
    used_cost + unused_cost as bought_cost,
    if(is_for_gpus or kind = 'contract', 1, from_units(gpu_share_units)::double) as gpu_share,
    if(commitment_id is null, null, max(ends_at) over (partition by provider, commitment_id))
        as expires_at,
    100 * used_cost / nullif(if(kind = 'capacity_reservation', 0, bought_cost), 0) as utilisation_pct,
    coalesce(listed_cost, if(used_cost = 0, 0, null),
        times(used_cost, gpu_share / (1 - getvariable('commitment_discount_pct') / 100)))
        as on_demand_cost,
    -- Capacity is booked for one piece of work, which ends with it.
    if(kind in ('capacity_block', 'capacity_reservation'), 0, on_demand_cost)
        - times(bought_cost, gpu_share) as lapse_cost
from totals
order by month, provider, commitment_id, kind, currency
