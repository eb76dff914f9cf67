-- Kept: for each month
with charges as (
    select
        provider, gpu_model, charge.currency, start_ms, end_ms,
        coalesce(charge.purchase_option, 'on_demand') = 'on_demand' as is_on_demand,
        sum(gpu_us) as gpu_us, sum(cost_units) as cost_units
    from core_period_charges as charge join core_billed_periods using (period_id)
    where gpu_us is not null and end_ms > start_ms
    group by all
),
-- A line longer than an hour is spread evenly, since the bill says no more.
hours as (
    select
        provider, gpu_model, currency, hour_start_ms,
        round(sum(gpu_us * on_demand_ms // (end_ms - start_ms)) / hour_us(), 1)::decimal(18, 1) as gpus,
        sum(cost_units * on_demand_ms // (end_ms - start_ms)) as cost_units,
        bool_or(is_on_demand and end_ms - start_ms > hour_ms()) as is_spread
    from (
        select *, is_on_demand::integer
            * overlap_ms(start_ms, end_ms, hour_start_ms, hour_start_ms + hour_ms()) as on_demand_ms
        from (
            select *, unnest(range(start_ms // hour_ms() * hour_ms(), end_ms, hour_ms())) as hour_start_ms
            from charges
        )
        where is_in_month(hour_start_ms)
    )
    group by all
)
select
    month_of(hour_start_ms) as month, provider, gpu_model, currency, gpus,
    count(*) as hours,
    from_units(sum(cost_units)) as cost,
    bool_or(is_spread) as is_spread,
    make_timestamp_ms(min(hour_start_ms)) as started_at,
    make_timestamp_ms(max(hour_start_ms) + hour_ms()) as ended_at
from hours
group by all
order by all
