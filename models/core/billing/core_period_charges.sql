-- Grain: one row per billed period, invoice month, currency and way of buying.
-- A correction in a later month has the cost, and no GPU time. gpu_us is NULL for an unknown size.
with charges as (
    select
        period_id, month, line.currency, line.purchase_option,
        to_units(effective_cost) as cost_units,
        round(hours * hour_us()
            * if(measures = 'gpu_time', 1, coalesce(line.gpu_count, link.gpu_count)))::hugeint
                as gpu_us
    from stg_bill_lines as line
    join core_billed_periods using (period_key)
    left join core_period_hosts as link using (period_id)
    where role = 'machine'
    union all
    select period_id, month, adjustment.currency, purchase_option, cost_units, 0
    from core_adjustments as adjustment join core_billed_periods using (period_id)
)
select period_id, month, currency, purchase_option, sum(cost_units) as cost_units,
    if(count(gpu_us) = count(*), sum(gpu_us), null) as gpu_us
from charges
group by all
