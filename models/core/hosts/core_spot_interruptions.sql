-- Grain: one row per host and moment at which its spot machine was taken back.
with interruptions as (
    select distinct lower(resource_id) as resource_key, epoch_ms(interrupted_at) as interrupted_ms
    from spot_interruptions
),
links as (
    -- Billing may stop just short of the interruption.
    select split_part(resource_key, '/', -1) as resource_key, host, 1 as rank, link.start_ms,
        link.end_ms + clock_skew_ms() as end_ms
    from core_period_hosts as link join core_billed_periods using (period_id)
    union all
    select resource_key, host, 2, unbilled_ms, end_ms + clock_skew_ms()
    from core_polled_spans where host is not null
    union all
    -- A Name tag is left out, since a whole scaling group may share it.
    select resource_key, host, 2 + priority, start_ms, end_ms from stg_host_matches where priority < 7
)
select distinct first(host order by rank, start_ms desc, host) as host, interrupted_ms
from interruptions join links using (resource_key)
where interrupted_ms between start_ms and end_ms
group by resource_key, interrupted_ms
