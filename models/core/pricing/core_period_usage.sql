-- Grain: one row per billed period, day, attempt and verdict, with its weight in the period's cost.
-- Promise: every billed period has at least one row.
-- If a period bills less than its length, the billed time goes first to runs, then to the rest of
-- the time that the machine was seen up. What is left over is unobserved.
with tiered as (
    select
        period_id, day, attempt_id, is_estimated, billed_share,
        case when billed_share >= 1 or is_held and is_up then 1 when is_up then 2
            else 3 end as tier,
        if(tier = 3, 'unobserved', usage.category) as category,
        if(tier = 3, 'no_telemetry', usage.reason) as reason,
        if(tier < 3 and usage.reason = 'reserved', span.reserved_for, null) as reserved_for,
        sum(gpu_us) as gpu_us
    from core_gpu_usage as usage join core_host_spans as span using (span_id, day)
    join core_period_hosts using (period_id)
    group by all
),
budgeted as (
    select
        *,
        sum(gpu_us) over (partition by period_id) as seen_us,
        sum(gpu_us) over (partition by period_id, tier) as tier_us,
        billed_share * seen_us - (sum(gpu_us) over (partition by period_id order by tier) - tier_us)
            as budget_us
    from tiered where billed_share <> 1
),
placed as (
    select period_id, day, attempt_id, category, reason, reserved_for, is_estimated,
        round(gpu_us * least(1, greatest(0, budget_us) / tier_us))::bigint as weight
    from budgeted
    where weight > 0
    union all
    select period_id, day, attempt_id, category, reason, reserved_for, is_estimated, gpu_us::bigint
    from tiered where billed_share = 1
),
-- A period with no host, or one that bills more hours than the host can have had.
unplaced as (
    select period_id, start_ms, end_ms, coalesce(excess_us, 1e12) as weight
    from core_billed_periods
    left join (
        select period_id, max((billed_share - 1) * seen_us) as excess_us
        from budgeted semi join placed using (period_id) group by period_id
        union all
        select distinct period_id, 0 from tiered where billed_share = 1
    ) using (period_id)
    where weight > 0
)
from placed
union all
select period_id, day, null, 'unobserved', 'no_telemetry', null, false,
    ceil(weight * greatest(1, ms_in_day(start_ms, end_ms, day))
        / greatest(1, end_ms - start_ms))::bigint
from (select *, unnest(days_of(start_ms, end_ms)) as day from unplaced)
