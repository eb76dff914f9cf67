-- Grain: one row per invoice month, provider, currency and kind of line, for the month's own lines.
-- The finance views read this in place of the bill, which is far larger.
-- Kept: for each month
with totals as (
    select
        month, provider, currency, line_kind, role, measures, is_unused, names_a_gpu, is_final,
        commitment_id, commitment_kind, commitment_ends_at, instance_type,
        coalesce(commitment_id, all_plans_of(provider, commitment_kind)) as commitment_key,
        if(measures = 'reservation', usage_type, null) as fee_type,
        if(measures = 'reservation', description, null) as fee_description,
        if(role = 'non_gpu' and charge_type <> 'Tax', other_accelerator, null) as other_accelerator,
        if(role = 'non_gpu' and line_kind = 'usage' and looks_like_a_gpu,
            coalesce(description, usage_type, instance_type, service), null) as gpu_like_line,
        -- Fees and taxes are dated over a whole month in advance, so only usage shows where data ends.
        min(used_on) as first_used_on,
        max(used_on) as last_used_on,
        min(started_at)::date as first_day,
        max(greatest(started_at, ended_at - interval 1 second))::date as last_day,
        if(count(at_on_demand) = count(*), sum(at_on_demand), null) as on_demand_cost,
        sum(billed_cost) as billed_cost,
        sum(effective_cost) as effective_cost
    from (
        select *, if(
            charge_type = 'Usage' and not is_unused and end_ms - start_ms <= day_ms()
                and strftime(started_at, '%Y-%m') = month,
            started_at::date, null
        ) as used_on,
        -- Google's commitments may cover part of a line, so its list cost says too much.
        if(role = 'machine' and commitment_kind <> 'committed_use', coalesce(
            nullif(list_cost, 0),
            if(charge_type = 'SavingsPlanCoveredUsage', nullif(billed_cost, 0), null),
            if(list_price.currency = currency and measures = 'machine_time',
                try((list_price.per_hour * hours)::decimal(38, 12)), null)
        ), null) as at_on_demand
        from stg_bill_lines where is_in_month(start_ms)
    )
    group by all
)
select totals.*, gpu_share_units
from totals left join core_commitment_shares using (commitment_key, month)
