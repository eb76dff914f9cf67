-- Grain: one row per Azure paying account, subscription and month, with which exports are loaded.
select
    billing_account, account, month,
    bool_or(cost_type = 'actual') as has_actual,
    max(ended_at) filter (cost_type = 'amortised') as amortised_until,
    -- Per payer, since a commitment bought in one subscription can be used in any other.
    bool_or(has_actual) over payer as payer_has_actual,
    count(amortised_until) over payer > 0 as payer_has_amortised
from bill_lines
where cost_type is not null
group by billing_account, account, month
window payer as (partition by billing_account, month)
