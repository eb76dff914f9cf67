-- Grain: one row per Azure paying account, subscription and month, saying which exports it has.
select
    billing_account, account, month,
    bool_or(cost_type = 'actual') as has_actual,
    max(ended_at) filter (cost_type = 'amortised') as amortised_until,
    -- A commitment is bought in one subscription, and used or left unused in any.
    bool_or(has_actual) over payer as payer_has_actual,
    count(amortised_until) over payer > 0 as payer_has_amortised
from bill_lines
where cost_type is not null
group by billing_account, account, month
window payer as (partition by billing_account, month)
