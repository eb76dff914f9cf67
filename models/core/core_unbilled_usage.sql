-- Grain: one row per day, host, attempt and verdict that no bill line covers.
-- A rented host is priced at its last effective rate, else its list price; another by the rate
-- card. With no price the cost is NULL, never 0.
with spans as (
    select span.*, coalesce(dark.end_ms > span.start_ms, false) as may_be_on_the_bill
    from core_host_spans as span
    asof left join core_unmatched_spans as dark on dark.start_ms < span.end_ms
    where period_id is null
),
effective_rates as (
    select host_id, link.start_ms, period_id, currency,
        sum(cost_units) * hour_us() // sum(gpu_us) as units_per_gpu_hour
    from core_period_charges join core_period_hosts as link using (period_id)
    join core_hosts using (host)
    group by host_id, link.start_ms, period_id, currency
    having sum(cost_units) > 0 and sum(gpu_us) > 0
    qualify row_number() over (partition by period_id order by currency) = 1
),
invoiced as (
    select distinct provider, account, month, true as is_invoiced
    from stg_bill_lines where invoice_id is not null and role = 'machine'
),
estimates as (
    select
        span_id, 'estimate' as cost_basis, period.provider, period.account, resource_id, tag_set_id,
        null::varchar as owner,
        if(units_per_gpu_hour is null, list_price.currency, rate.currency) as currency,
        coalesce(units_per_gpu_hour,
            to_units(list_price.per_hour) * 1000 // round(gpu_count * 1000)::bigint)
            as rate_units
    from spans
    join core_billed_periods as period on period.period_id = nearest_period_id
    asof left join effective_rates as rate on rate.host_id = spans.host_id
        and rate.start_ms <= spans.start_ms
    left join invoiced on invoiced.provider = period.provider
        and invoiced.account is not distinct from period.account
        and invoiced.month = strftime(date_of(day), '%Y-%m')
    where rate_units is not null and is_invoiced is null and not may_be_on_the_bill
),
rate_cards as (
    select span_id, 'rate_card' as cost_basis, team as owner, currency,
        to_units(per_gpu_hour) as rate_units
    from spans join core_host_rates using (host_id)
    where is_valid_on(date_of(day), valid_from, valid_to)
        and (names_the_host or not may_be_on_the_bill)
    qualify row_number() over (partition by span_id order by position) = 1
),
prices as (from estimates union all by name from rate_cards)
select
    strftime(date_of(day), '%Y-%m') as month, day, provider, account, resource_id, host, tag_set_id,
    owner, attempt_id, category, reason, is_estimated, currency,
    coalesce(cost_basis, 'none') as cost_basis,
    sum(gpu_us) as gpu_us,
    sum(gpu_us * rate_units) // hour_us() as cost_units
from core_gpu_usage join spans using (span_id) join core_hosts using (host_id)
left join prices using (span_id)
group by all
