-- Every month forecasts the next twelve from what was known at its end, which is also the back-test.
-- A forecast is an estimate, so it is worked out in floats and rounded to the cent.
with spend as (
    select coalesce(provider, '') as provider, currency, day, sum(cost_units) / to_units(1) as cost
    from finance_daily_spend where category <> 'non_gpu' and cost_units is not null
    group by all
),
-- Each provider's last four weeks, less a last day that may be partial. A monthly invoice can be five
-- weeks late, so only a provider that has been silent for longer is taken to have stopped.
windows as (
    select
        month, provider, ends,
        if(ends < month_ends, greatest(starts, ends - 1), month_ends) as seen_until,
        greatest(starts, seen_until - 27) as seen_from,
        greatest(getvariable('telling_days'), seen_until - seen_from + 1) as days_seen
    from finance_covered_months, finance_watermarks
    where month_starts <= data_ends and starts <= month_ends and ends >= last_day - 35
    qualify max(seen_until - seen_from + 1) over (partition by month) >= getvariable('telling_days')
),
-- Each row changes the cost of every day from `since` until `until`.
drivers as (
    select month, currency, 'run_rate' as driver, sum(cost / days_seen) as per_day
    from windows join spend using (provider) where day between seen_from and seen_until
    group by all
    union all by name
    select
        windows.month, currency, 'expiries' as driver, commitment_id, expires_at::date as since,
        lapse_cost * (least(last_day, seen_until) - greatest(first_day, seen_from) + 1)
            / (last_day - first_day + 1) / days_seen as per_day
    from windows join commitments using (provider)
    where expires_at is not null and gpu_share > 0 and first_day <= seen_until and last_day >= seen_from
    union all by name
    -- What has begun is in the run rate already, and is taken out of it.
    select
        month, coalesce(currency, reporting_currency, main_currency) as currency, 'planned' as driver,
        unnest([valid_from, null]) as since, unnest([valid_to, null]) as until,
        cost / (valid_to - valid_from) * unnest([1, -greatest(0,
            least(valid_to - 1, seen_until) - greatest(valid_from, seen_from) + 1) / days_seen]) as per_day
    from (
        select month, unnest(max({'seen_until': seen_until, 'seen_from': seen_from, 'days_seen': days_seen}))
        from windows group by month
    )
    cross join given_planned
    cross join finance_options
    cross join (select arg_max(currency, (cost, currency)) as main_currency
        from (select currency, sum(cost) as cost from spend group by all))
),
targets as (
    select month, months_ahead, (month_starts + to_months(months_ahead))::date as target_starts,
        last_day(target_starts) + 1 as target_ends
    from finance_covered_months, range(1, 13) as ahead (months_ahead)
),
amounts as (
    select
        month, months_ahead, target_starts, driver, commitment_id,
        coalesce(reporting_currency, currency) as currency,
        greatest(0, least(target_ends, until) - greatest(target_starts, since)) as days,
        days * per_day * coalesce(rate, 1) as amount
    from targets join drivers using (month) left join exchange_rates using (month, currency)
    union all by name
    select month, months_ahead, target_starts, 'actual' as driver,
        coalesce(reporting_currency, currency) as currency, cost * coalesce(rate, 1) as amount
    from targets
    join (
        select date_trunc('month', day)::date as target_starts, currency, sum(cost) as cost
        from spend group by all
    ) using (target_starts)
    left join exchange_rates using (month, currency)
),
totals as (
    select
        month, months_ahead, strftime(target_starts, '%Y-%m') as forecast_month, currency,
        try_cast(columns('^(run_rate|expiries|planned|spent)$') as decimal(38, 2)), unpriced_expiries
    from (
        select
            month, months_ahead, target_starts, currency,
            coalesce(sum(amount) filter (driver = 'run_rate'), 0) as run_rate,
            coalesce(sum(amount) filter (driver = 'expiries'), 0) as expiries,
            coalesce(sum(amount) filter (driver = 'planned'), 0) as planned,
            coalesce(sum(amount) filter (driver = 'actual'), 0) as spent,
            count(distinct commitment_id) filter (amount is null and days > 0) as unpriced_expiries
        from amounts group by all
    )
    where month in (select month from windows)
),
scored as (
    select *, run_rate + expiries + planned as forecast,
        if(forecast_month in (
            select month from finance_covered_months where month_ends <= data_ends
        ), spent, null) as actual
    from totals
)
select
    own.*,
    count(earlier.actual) as back_tests,
    100 * sum(abs(earlier.forecast - earlier.actual)) / nullif(sum(abs(earlier.actual)), 0)
        as error_pct
from scored as own
left join scored as earlier on earlier.months_ahead = own.months_ahead
    and earlier.currency is not distinct from own.currency and earlier.forecast_month <= own.month
group by all
order by own.month, own.currency, own.months_ahead
