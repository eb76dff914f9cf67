-- Grain: one row per month of use that has any data, with the window of time that it looks at.
-- The window is the month and a margin on each side, long enough to see a trial's follow-up. It
-- also takes in the whole of a GPU line that starts in the month, since that is booked here.
with spans as (
    -- A reading may hold for up to two hours.
    select first_ms, last_ms + 2 * hour_ms() as last_ms from stg_host_months
    union all
    -- An owned host costs money while it waits for its next sign of life.
    select greatest(first_ms - horizon_ms(), min(first_ms) over (partition by host)), first_ms
    from stg_host_months where host is not null
    union all
    select greatest(start_ms, (select min(first_ms) from stg_host_months)), end_ms
    from stg_scheduler_coverage
    union all
    select greatest(start_ms, month_start_ms(first_seen_ms)), end_ms from stg_instance_spans
    union all
    select distinct used_in_ms, used_in_ms from stg_bill_resources
    union all
    select distinct epoch_ms(started_at), epoch_ms(started_at) from stg_bill_amortisation
    union all
    select day * day_ms(), day * day_ms()
    from (select day from stg_metered_usage union select day from stg_contract_days)
),
months as (
    select distinct unnest(generate_series(
        epoch_ms(month_start_ms(first_ms)), epoch_ms(last_ms), interval 1 month
    )) as starts_at
    from (
        from spans
        -- A home with no data still needs one month, to give the views their columns.
        union all select 0, 0 where not exists (from spans where first_ms <= last_ms)
    )
),
long_lines as (
    select used_in_ms as start_ms, max(last_ms) as lines_end_ms
    from stg_bill_resources
    where is_gpu and measures in ('machine_time', 'gpu_time') and not is_unused
        and charge_type not in ('Fee', 'Purchase', 'Tax')
    group by all
),
bounded as (
    select
        strftime(starts_at, '%Y-%m') as build_month,
        epoch_ms(starts_at) as start_ms,
        epoch_ms(starts_at + interval 1 month) as end_ms,
        clamp(
            day_start_ms(greatest(
                getvariable('trial_follow_up_ms'), getvariable('dormant_service_ms')
            )::bigint + 2 * day_ms() - 1),
            2 * day_ms(), horizon_ms()
        ) as margin_ms
    from months
)
select
    build_month, start_ms, end_ms,
    start_ms - margin_ms as first_ms,
    greatest(end_ms, day_start_ms(lines_end_ms + day_ms() - 1)) + margin_ms as last_ms,
    start_ms - horizon_ms() as widest_first_ms,
    greatest(last_ms, end_ms + horizon_ms()) as widest_last_ms
from bounded left join long_lines using (start_ms)
