-- Grain: one row per polled machine and launch that its bill has not caught up with.
-- Promise: the spans of one host never overlap. host is NULL where no host matches.
-- No bill covers it after unbilled_ms. From start_ms to end_ms it is in the ledger even with no
-- samples.
with last_billed as (
    select split_part(resource_key, '/', -1) as resource_key, max(period.end_ms) as billed_ms,
        arg_max_null(host, (period.end_ms, period_id)) as billed_host,
        arg_max_null(tag_set_id, (period.end_ms, period_id)) as billed_set_id
    from core_billed_periods as period left join core_period_hosts using (period_id)
    group by all
),
-- Do not estimate time that may already be billed: a final month is complete, and a line with no
-- resource id may be any machine's.
settled as (
    select provider, account, max(if(
        is_final, epoch_ms(strptime(month, '%Y-%m') + interval 1 month), end_ms
    )) as settled_ms
    from stg_bill_lines
    where role = 'machine' and (is_final or resource_key is null)
    group by provider, account
),
bounded as (
    select
        span.* exclude (start_ms), billed_host, billed_set_id, billed_ms is not null as was_billed,
        row_number() over (order by resource_key, start_ms) as polled_id,
        greatest(start_ms, billed_ms, own.settled_ms, unnamed.settled_ms) as unbilled_ms,
        -- Start in the month of the first poll, so that an old machine does not add months that
        -- nobody loaded.
        greatest(unbilled_ms, epoch_ms(date_trunc('month', make_timestamp_ms(first_seen_ms))))
            as start_ms
    from stg_instance_spans as span left join last_billed using (resource_key)
    left join settled as own on own.provider = span.provider and own.account = span.account
    left join settled as unnamed on unnamed.provider = span.provider and unnamed.account is null
),
spans as (select * from bounded where end_ms > start_ms),
candidates as (
    select polled_id, host, priority, ingest_number, last_seen_ms
    from spans join stg_host_matches as host_match using (resource_key)
    where host_match.start_ms < spans.end_ms and spans.start_ms < host_match.end_ms
    union all
    select polled_id, billed_host, 4, 0, 0 from spans where billed_host is not null
),
chosen as (
    select polled_id, host, priority, unbilled_ms, end_ms
    from candidates join spans using (polled_id) left join stg_host_activity using (host)
    qualify row_number() over (
        partition by polled_id
        order by priority > 1, coalesce(last_active_ms > unbilled_ms, false) desc, priority,
            ingest_number desc, last_seen_ms desc, host
    ) = 1
),
-- If several machines have the same name at once, only one that matches better than the rest keeps
-- it.
hosted as (
    select polled_id, host from chosen as own
    where not exists (
        from chosen as other
        where other.host = own.host and other.polled_id <> own.polled_id
            and other.priority <= own.priority
            and other.unbilled_ms < own.end_ms and own.unbilled_ms < other.end_ms
    )
),
prices as (
    select
        polled_id,
        first({'per_hour': per_hour, 'currency': currency} order by
            price.purchase_option <> spans.purchase_option,
            price.region is distinct from spans.region, price.region like '%gov%', price.region
        ) as list_price
    from spans join stg_list_prices as price using (provider, instance_type)
    where per_hour is not null and price.purchase_option in (spans.purchase_option, 'on_demand')
    group by polled_id
),
types as (
    select lower(provider) as provider, instance_type,
        arg_min(columns('^gpu_(model|count)$'), position)
    from stg_catalogue_instances group by all
)
select
    polled_id, provider, account, resource_id, resource_key, instance_type, host, list_price,
    types.gpu_model, types.gpu_count, unbilled_ms, start_ms, end_ms, may_still_run, was_billed,
    billed_set_id
from spans
left join types using (provider, instance_type)
left join hosted using (polled_id)
left join prices using (polled_id)
