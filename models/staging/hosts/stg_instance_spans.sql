-- Grain: one row per polled machine and launch, from the launch until it stopped or was last seen
-- up.
with launches as (
    select
        provider, lower(resource_id) as resource_key, epoch_ms(launched_at) as start_ms,
        -- Prefer the last poll while it ran: a stopped machine can be given another type, and a
        -- terminated one loses its names.
        arg_max(
            columns('^(account|region|resource_id|instance_type|gpu_.*|purchase_option)$'),
            (is_running, if(is_running, 1, -1) * epoch_ms(observed_at))
        ),
        list_sort(list_distinct(flatten(list(distinct host_names)))) as host_names,
        epoch_ms(min(observed_at)) as first_seen_ms,
        epoch_ms(min(stopped_at) filter (stopped_at >= launched_at)) as stopped_ms,
        epoch_ms(max(observed_at) filter (is_running)) as last_up_ms,
        arg_max(is_running, observed_at) as was_up_at_last_poll
    from instance_records
    group by provider, resource_key, start_ms
),
interrupted as (
    select lower(resource_id) as resource_key, epoch_ms(interrupted_at) as interrupted_ms
    from spot_interruptions
)
select
    launches.* exclude (stopped_ms, last_up_ms, was_up_at_last_poll),
    lead(start_ms) over (partition by launches.resource_key order by start_ms) as next_launch_ms,
    if(interrupted_ms < coalesce(next_launch_ms, never_ms()), interrupted_ms, null) as taken_ms,
    greatest(start_ms, least(coalesce(stopped_ms, taken_ms, last_up_ms, start_ms), next_launch_ms))
        as end_ms,
    was_up_at_last_poll and next_launch_ms is null and taken_ms is null as may_still_run
from launches
asof left join interrupted on interrupted.resource_key = launches.resource_key
    and interrupted_ms >= start_ms
