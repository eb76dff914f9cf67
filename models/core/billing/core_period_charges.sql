-- Grain: one row per billed period, invoice month, currency and way of buying, and per namespace where
-- GKE splits a node between them.
-- A correction in a later month has the cost, and no GPU time. gpu_us is NULL for an unknown size.
-- A charge belongs wholly to the month in which its line starts, so each is booked exactly once.
with charges as (
    select
        period_id, month, line.currency, line.purchase_option,
        not is_in_month(line.start_ms) as is_other_months,
        if(k8s_namespace is null, null, line.tag_set_id) as split_tag_set_id,
        prorate(to_units(effective_cost), 1, machine_number, machines) as cost_units,
        round(if(has_unknown_hours, null, hours) * hour_us() / machines
            * if(measures = 'gpu_time', 1, coalesce(line.gpu_count, link.gpu_count)))::hugeint
                as gpu_us
    from stg_bill_lines as line
    join core_billed_periods using (period_key)
    left join core_period_hosts as link using (period_id)
    where role = 'machine'
    union all
    select period_id, month, adjustment.currency, purchase_option,
        not is_in_month(adjustment.start_ms), split_tag_set_id, cost_units, 0
    from core_adjustments as adjustment join core_billed_periods using (period_id)
)
select
    period_id, month, currency, purchase_option, is_other_months, split_tag_set_id,
    sum(cost_units) as cost_units,
    if(count(gpu_us) = count(*), sum(gpu_us), null) as gpu_us
from charges
group by all
