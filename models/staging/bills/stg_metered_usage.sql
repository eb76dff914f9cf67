-- Grain: one row per day and kind of GPU time in the exports that have no costs.
-- Promise: an hour counts once, however often and in however many groupings it was exported.
with latest as (
    select usage.*
    from metered_usage as usage join sources using (source_id)
    qualify rank() over (
        partition by provider, account, sku, region, resource_id, cluster, capacity_plan,
            purchase_option, team, started_at
        order by ingest_number desc, source_id
    ) = 1
),
-- CoreWeave groups the same hours by place or by plan. Use the more complete, else that by plan.
totalled as (
    select *, epoch_ms(started_at) as start_ms, epoch_ms(ended_at) as end_ms,
        round(sum(gpu_hours) over (
            partition by provider, account, sku, resource_id, started_at, purchase_option is null
        ), 3) as grouping_hours
    from latest
),
chosen as (
    select *, unnest(days_of(start_ms, end_ms)) as day
    from (
        from totalled
        qualify rank() over (
            partition by provider, account, sku, resource_id, started_at
            order by grouping_hours desc, purchase_option is null
        ) = 1
    )
)
select
    day, provider, account, resource_id, cluster, gpu_model, team,
    purchase_option_of(purchase_option) as purchase_option,
    sum(round(gpu_hours * hour_us() * greatest(1, ms_in_day(start_ms, end_ms, day))
        / greatest(1, end_ms - start_ms))::bigint)::bigint as gpu_us
from chosen
-- A bill with costs takes the place of the month's usage.
anti join (select provider, used_in_ms from stg_bill_resources where is_gpu_use) as bill
    on bill.provider = chosen.provider and used_in_ms = month_start_ms(day * day_ms())
group by all
