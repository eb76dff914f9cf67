-- Grain: one row per month and host that it may mention, with the window of that host's data.
-- The window widens to the runs that cross the month's edges, so that both months judge the whole
-- run. One that is still going is followed only into the margin, and judged again when it ends.
with seen as (
    select
        build_month, host,
        min(greatest(seen.first_ms, month.first_ms)) filter (is_active) as first_active_ms,
        max(least(seen.last_ms, month.last_ms)) filter (is_active) as last_active_ms
    from stg_host_months as seen
    join stg_month_windows as month on seen.first_ms < month.last_ms and month.first_ms <= seen.last_ms
    group by all
),
mentioned as (
    select build_month, host from seen
    union select build_month, host from stg_month_host_history
    union
    select build_month, host
    from (
        select host, first_ms as from_ms, last_ms as to_ms from stg_billed_hosts
        union all
        select host, span.start_ms, span.end_ms
        from stg_instance_spans as span join stg_host_matches using (resource_key)
    )
    join stg_month_windows on from_ms < last_ms and first_ms <= to_ms
),
long_runs as (
    select names.host, epoch_ms(started_at) as from_ms, least(last_seen_ms, repeated.last_ms) as to_ms,
        ended_at is null or outcome = 'running' as is_ongoing
    from (from stg_dated_records where month_start_ms(last_seen_ms) > epoch_ms(started_at)) as record
    left join stg_repeated_runs as repeated on repeated.key = hash(origin, run_id)
        and repeated.source_id = record.source_id and repeated.start_ms = epoch_ms(started_at)
    left join stg_host_names as names on names.name = record.host
),
widened as (
    select
        build_month, host,
        day_start_ms(min(from_ms) - 2 * hour_ms()) as runs_first_ms,
        day_start_ms(max(to_ms) filter (not is_ongoing) + 2 * hour_ms()) + day_ms() as runs_last_ms
    from long_runs join stg_month_windows on from_ms < end_ms and start_ms < to_ms
    group by build_month, host
)
select
    mentioned.build_month, mentioned.host, first_active_ms, last_active_ms,
    clamp(coalesce(runs_first_ms, first_ms), widest_first_ms, first_ms) as first_ms,
    clamp(runs_last_ms, last_ms, widest_last_ms) as last_ms
from mentioned
join stg_month_windows using (build_month)
left join seen on (seen.build_month, seen.host) is not distinct from (mentioned.build_month, mentioned.host)
left join widened
    on (widened.build_month, widened.host) is not distinct from (mentioned.build_month, mentioned.host)
