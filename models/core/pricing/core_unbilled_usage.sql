-- Grain: one row per day, machine, attempt and verdict that no bill line covers.
-- A rented machine is priced at its last effective rate, else its list price. Any other machine is
-- priced by the rate card. With no price the cost is NULL, never 0.
with spans as (
    select
        span.*,
        coalesce(on_bill.end_ms > span.start_ms, false) as may_be_on_the_bill,
        coalesce(in_cloud.end_ms > span.start_ms, false) as may_be_polled
    from core_host_spans as span
    asof left join (from core_unmatched_spans where is_billed) as on_bill
        on on_bill.start_ms < span.end_ms
    asof left join (from core_unmatched_spans where not is_billed) as in_cloud
        on in_cloud.start_ms < span.end_ms
    where period_id is null
),
period_rates as (
    select period_id, currency, sum(cost_units) * hour_us() // sum(gpu_us) as rate_units
    from core_period_charges
    group by period_id, currency
    having sum(cost_units) > 0 and sum(gpu_us) > 0
    qualify row_number() over (partition by period_id order by currency) = 1
),
host_rates as (
    select host_id, start_ms, currency, rate_units
    from period_rates join core_period_hosts using (period_id) join core_hosts using (host)
),
machine_rates as (
    select split_part(resource_key, '/', -1) as resource_key, instance_type,
        arg_max(columns('^(currency|rate_units)$'), (start_ms, period_id))
    from period_rates join core_billed_periods using (period_id)
    group by all
),
polled as (
    select
        polled.*,
        coalesce(rate.currency, list_price.currency) as currency,
        coalesce(rate.rate_units,
            to_units(list_price.per_hour) * 1000 // round(gpu_count * 1000)::bigint) as rate_units
    from core_polled_spans as polled
    left join machine_rates as rate using (resource_key, instance_type)
),
polled_tags as (
    select resource_key, start_ms, end_ms, tag_set_id as polled_set_id
    from stg_polled_tags join (from stg_tag_sets where format is null) using (polled_tags)
),
invoiced as (
    select distinct provider, account, month, true as is_invoiced
    from stg_bill_lines where is_final and role = 'machine'
),
billed_estimates as (
    select
        span_id, 'estimate' as cost_basis, period.provider, period.account, resource_id, tag_set_id,
        null::varchar as owner, least(1, gpu_count) as gpu_share,
        coalesce(rate.currency, list_price.currency) as currency,
        coalesce(rate.rate_units,
            to_units(list_price.per_hour) * 1000 // round(gpu_count * 1000)::bigint) as units
    from spans
    join core_billed_periods as period on period.period_id = nearest_period_id
    asof left join host_rates as rate on rate.host_id = spans.host_id
        and rate.start_ms <= spans.start_ms
    left join invoiced on invoiced.provider = period.provider
        and invoiced.account is not distinct from period.account
        and invoiced.month = strftime(date_of(day), '%Y-%m')
    where polled_id is null and units is not null and is_invoiced is null
        and not may_be_on_the_bill
        and not (may_be_polled and period.provider in (select provider from polled))
),
polled_estimates as (
    select
        span_id, if(rate_units is null, 'none', 'estimate') as cost_basis, provider, account,
        resource_id, coalesce(billed_set_id, polled_set_id) as tag_set_id, currency,
        least(1, gpu_count) as gpu_share, rate_units as units
    from spans join polled using (polled_id)
    asof left join polled_tags as tags
        on tags.resource_key = polled.resource_key and tags.start_ms <= spans.start_ms
),
usable_rates as not materialized (
    select span_id, rate.*
    from spans join core_host_rates as rate using (host_id)
    where is_valid_on(date_of(day), valid_from, valid_to)
        and (names_the_host or not (may_be_on_the_bill or may_be_polled))
),
fitting_jobs as (
    select host_id, attempt_id, position, len(rate.qos) = 0 as is_for_partition
    from (from core_host_rates where is_for_jobs) as rate
    join core_gpu_requests using (host_id) join core_attempts as attempt using (attempt_id)
    where fits(attempt."partition", rate."partition") and fits(attempt.qos, rate.qos)
),
-- A host with no rate of its own has that of a partition whose jobs ran on it.
rate_cards as (
    select span_id, 'rate_card' as cost_basis, team as owner, currency,
        position as rate_position, to_units(per_gpu_hour) as units, is_for_jobs
    from usable_rates
    where is_for_jobs is not true
        or (host_id, position) in (select (host_id, position) from fitting_jobs where is_for_partition)
    qualify row_number() over (partition by span_id order by is_for_jobs, position) = 1
),
job_rates as (
    select span_id, attempt_id, currency as job_currency, position as job_position,
        to_units(per_gpu_hour) as job_units
    from (select distinct span_id, attempt_id from core_gpu_usage where exists (from fitting_jobs))
    join usable_rates using (span_id) semi join fitting_jobs using (host_id, attempt_id, position)
    qualify row_number() over (partition by span_id, attempt_id order by position) = 1
),
prices as (
    from billed_estimates union all by name from polled_estimates union all by name from rate_cards
),
hostless_days as (
    select
        polled.* exclude (start_ms, end_ms), coalesce(billed_set_id, polled_set_id) as tag_set_id,
        greatest(polled.start_ms, tags.start_ms) as from_ms,
        least(polled.end_ms, tags.end_ms) as to_ms,
        unnest(days_of(from_ms, to_ms)) as day
    from polled join polled_tags as tags using (resource_key)
    where host is null and to_ms > from_ms
),
usage as (
    select
        day, provider, account, resource_id, host, tag_set_id, owner, attempt_id, category, reason,
        if(reason = 'reserved', reserved_for, null) as reserved_for,
        is_estimated,
        if(has_job_rate, job_currency, currency) as currency,
        if(has_job_rate, 'rate_card', coalesce(cost_basis, 'none')) as cost_basis,
        if(has_job_rate, job_units, units) as units,
        if(has_job_rate, job_position, rate_position) as rate_position,
        -- A machine with a fractional GPU reports it as a whole one, so scale its time down.
        if(gpu_share < 1, round(gpu_us * gpu_share)::bigint, gpu_us) as gpu_us
    from (
        select *, job_position < coalesce(if(is_for_jobs, null, rate_position), job_position + 1)
            as has_job_rate
        from core_gpu_usage join spans using (span_id, day) join core_hosts using (host_id)
        left join prices using (span_id) left join job_rates using (span_id, attempt_id)
    )
    union all by name
    select
        day, provider, account, resource_id, tag_set_id, 'unobserved' as category,
        'no_telemetry' as reason, false as is_estimated, currency, rate_units as units,
        if(rate_units is null, 'none', 'estimate') as cost_basis,
        round(ms_in_day(from_ms, to_ms, day) * 1000 * gpu_count)::bigint as gpu_us
    from hostless_days
)
select
    strftime(date_of(day), '%Y-%m') as month, * exclude (units, gpu_us),
    sum(gpu_us) as gpu_us,
    sum(gpu_us * units) // hour_us() as cost_units
from usage
where is_in_month(day * day_ms())
group by all
