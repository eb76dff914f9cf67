-- Grain: one row per invoice month, day, team, kind of run, verdict and way of buying.
-- The finance views read this in place of the ledger, which is far larger.
-- Kept: for each month
select
    month, day, provider, team, category, confidence, cost_basis, currency, gpu_model, is_cash,
    case
        when category in ('non_gpu', 'overhead') then category
        when reason = 'unallocated' or category = 'downtime' then 'unallocated'
        else 'direct'
    end as part,
    gpu_us is not null as has_known_hours,
    sum(gpu_us) as gpu_us,
    to_units(sum(cost)) as cost_units,
    purchase_option,
    kind,
    dimension_map(dimension_values) as dimensions,
    sum(tax_units) as tax_units,
    sum(support_units) as support_units
from core_ledger left join (select attempt_id, kind from core_attempts) using (attempt_id)
group by all
