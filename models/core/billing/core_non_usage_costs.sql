-- Grain: one row per day and charge that cannot be attributed to any GPU-seconds.
-- Promise: with core_billed_usage, it accounts for every bill line exactly.
with lines as (
    select
        month, provider, account, resource_id, tag_set_id, currency, role, names_a_gpu,
        if(role = 'non_gpu' and line_kind in ('tax', 'support'), line_kind, null) as levy,
        if(role = 'unused', coalesce(commitment_id, all_plans_of(provider, commitment_kind)), null)
            as commitment_key,
        -- Lines within one day are pooled. Longer ones are spread over their days.
        len(days_of(line.start_ms, line.end_ms)) > 1 and effective_cost <> 0 as is_spread,
        if(is_spread, line.start_ms, line.start_ms // day_ms() * day_ms()) as start_ms,
        if(is_spread, line.end_ms, line.start_ms // day_ms() * day_ms() + 1) as end_ms,
        to_units(sum(effective_cost)) as cost_units
    from stg_bill_lines as line
    where is_in_month(line.start_ms) and (
        role in ('unused', 'overhead', 'non_gpu') or role = 'adjustment' and measures = 'reservation'
    )
    group by all
    -- Keep a zero row for a month with only prepayments, so that it can be reported and closed.
    having role <> 'adjustment' or cost_units <> 0 or (month, provider, currency) in (
        select (month, provider, currency) from stg_bill_lines group by month, provider, currency
        having bool_and(role = 'adjustment' and measures = 'reservation')
    )
),
with_gpu_share as (
    select lines.*, case
        when role <> 'unused' then 0
        when names_a_gpu then cost_units
        else cost_units * coalesce(gpu_share_units, 0) // to_units(1)
    end as unused_gpu_units
    from lines
    left join core_commitment_shares using (commitment_key, month)
),
charges as (
    select month, provider, account, resource_id, tag_set_id, currency, start_ms, end_ms,
        'unused_commitment' as category, unused_gpu_units as cost_units, levy
    from with_gpu_share where unused_gpu_units <> 0
    union all
    select month, provider, account, resource_id, tag_set_id, currency, start_ms, end_ms,
        case when role = 'overhead' then 'overhead'
            when role = 'adjustment' and cost_units <> 0 then 'unobserved' else 'non_gpu' end,
        cost_units - unused_gpu_units, levy
    from with_gpu_share where unused_gpu_units = 0 or cost_units <> unused_gpu_units
    union all
    select month, provider, account, resource_id, tag_set_id, currency, start_ms,
        greatest(end_ms, start_ms + 1), if(is_dedicated_host, 'unused_commitment', 'unobserved'),
        cost_units, null
    from core_adjustments where period_id is null and is_in_month(start_ms)
)
select
    month, day, provider, account, resource_id, tag_set_id, currency, category, levy,
    if(category = 'unobserved', 'no_telemetry', category) as reason,
    prorate(
        cost_units, ms_in_day(start_ms, end_ms, day),
        least(end_ms, (day + 1) * day_ms()) - start_ms,
        end_ms - start_ms
    ) as cost_units
from (select *, unnest(days_of(start_ms, end_ms)) as day from charges)
