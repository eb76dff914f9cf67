-- Grain: one row per commitment and month: how much of its use went to GPUs, in units of 1e-12.
-- A month in which it was not used at all takes the share over all its months.
-- A bill may not name its savings plans, so there is also a row for all of a provider's plans.
with months as (
    select
        unnest([commitment_id, all_plans_of(provider, commitment_kind)]) as commitment_key, month,
        -- A savings plan that covers an empty capacity reservation counts as used.
        effective_cost > 0 and (charge_type = 'SavingsPlanCoveredUsage' or not is_unused and (
            line_kind = 'usage' or line_kind = 'amortisation' and measures <> 'reservation'
        )) as is_use,
        role in ('machine', 'adjustment') or is_unused and names_a_gpu as is_gpu,
        to_units(effective_cost) as cost_units
    from stg_bill_lines
    where (commitment_id is not null or commitment_kind is not null) and is_in_month(start_ms)
),
totals as (
    select
        commitment_key, month,
        coalesce(sum(cost_units) filter (is_use), 0) as used_units,
        coalesce(sum(cost_units) filter (is_use and is_gpu), 0) as gpu_units
    from months
    where commitment_key is not null
    group by all
)
select commitment_key, month, coalesce(
    gpu_units * to_units(1) // nullif(used_units, 0),
    sum(gpu_units) over lifetime * to_units(1) // nullif(sum(used_units) over lifetime, 0),
    history.gpu_share_units::hugeint
) as gpu_share_units
from totals left join stg_commitment_history as history using (commitment_key)
window lifetime as (partition by commitment_key)
