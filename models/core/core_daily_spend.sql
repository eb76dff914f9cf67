-- Grain: one row per invoice month, day, team, verdict and way of buying.
-- The finance views read this in place of the ledger, which is far larger.
select
    month, day, provider, team, category, confidence, cost_basis, currency, gpu_model,
    case
        when category in ('non_gpu', 'overhead') then category
        when reason = 'unallocated' then 'unallocated'
        else 'direct'
    end as part,
    -- A bill that names no purchase option is taken as on demand.
    if(cost_basis = 'none', null, category <> 'unused_commitment' and not regexp_matches(
        lower(coalesce(purchase_option, '')), 'commit|reserv|prepaid|contract|saving|block|owned'
    )) as is_cash,
    gpu_us is not null as has_known_hours,
    sum(gpu_us) as gpu_us,
    to_units(sum(cost)) as cost_units
from core_ledger
group by all
