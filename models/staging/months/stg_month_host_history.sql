-- Grain: one row per month and host that was seen before the month's window.
-- Replaces: stg_host_history
-- A host that did nothing all month is still there if a scheduler covers it, or it is seen again.
with earlier as (
    select
        build_month, host, month.first_ms, month.last_ms, month.end_ms, widest_last_ms,
        arg_max(columns('^(cluster|gpu_model|sampled_gpus|is_scheduled)$'), seen.first_ms)
    from stg_host_months as seen join stg_month_windows as month on seen.first_ms < month.first_ms
    where is_active and host is not null
    group by all
),
next_seen as (
    select build_month, host, max(seen.last_ms) >= month.last_ms as outlasts_window
    from stg_host_months as seen
    join stg_month_windows as month
        on seen.last_ms >= month.first_ms and seen.first_ms < widest_last_ms
    where is_active
    group by build_month, host, month.last_ms
),
coverage as (
    select distinct build_month, coalesce('cluster ' || cluster, 'family ' || family) as covered
    from stg_scheduler_coverage as span
    join stg_month_windows as month on span.start_ms < month.end_ms and month.start_ms < span.end_ms
),
rented as (
    select host, min(first_ms) as first_rented_ms, max(last_ms) as last_rented_ms
    from (
        select host, first_ms, last_ms from stg_billed_hosts
        union all
        select host, span.start_ms, span.end_ms
        from stg_instance_spans as span join stg_host_matches using (resource_key)
    )
    group by host
),
billed as (
    select distinct build_month, host, true as is_billed
    from stg_billed_hosts as billed
    join stg_month_windows as month
        on billed.first_ms < month.end_ms and month.start_ms < billed.last_ms
),
judged as (
    select
        earlier.*, outlasts_window, is_billed, first_rented_ms, may_come_and_go,
        is_scheduled and (
            (build_month, 'cluster ' || earlier.cluster) in (select (build_month, covered) from coverage)
            or (build_month, 'family ' || host_family(host))
                in (select (build_month, covered) from coverage)
        ) as is_covered
    from earlier
    left join next_seen using (build_month, host)
    left join billed using (build_month, host)
    left join rented using (host)
    left join (select host, may_come_and_go from stg_host_descriptions) using (host)
)
select
    build_month, host, cluster, gpu_model, sampled_gpus, is_covered as is_scheduled,
    first_ms as present_from_ms,
    if(outlasts_window, last_ms, null) as present_until_ms
from judged
-- A rented machine is there only while it is billed.
where if(first_rented_ms < end_ms, is_billed, outlasts_window is not null or is_covered and (
    may_come_and_go is not true
    or exists (from rate_card where rate_card.gpu_count > 0 and fits(host, rate_card.hosts))
))
