-- Grain: one row per commitment and month: how much of its use went to GPUs, in units of 1e-12.
-- A month in which it went wholly unused is judged by its other months.
with months as (
    select
        commitment_id, month,
        line_kind in ('usage', 'amortisation') and not is_unused and effective_cost > 0
            and (line_kind = 'usage' or measures <> 'reservation') as is_use,
        role, to_units(effective_cost) as cost_units
    from stg_bill_lines
    where commitment_id is not null
),
totals as (
    select
        commitment_id, month,
        coalesce(sum(cost_units) filter (is_use), 0) as used_units,
        coalesce(sum(cost_units) filter (is_use and role in ('machine', 'adjustment')), 0)
            as gpu_units
    from months
    group by all
)
select commitment_id, month, coalesce(
    gpu_units * to_units(1) // nullif(used_units, 0),
    sum(gpu_units) over lifetime * to_units(1) // nullif(sum(used_units) over lifetime, 0)
) as gpu_share_units
from totals
window lifetime as (partition by commitment_id)
