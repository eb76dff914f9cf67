-- Grain: one row per billed period whose machine has a known host name.
-- Promise: the windows of one host never overlap, so no GPU-second is booked twice.
with periods as (select * from core_billed_periods where resource_key is not null),
spellings as (select distinct name_key, host from stg_host_names),
billed_names as (
    select resource_id, name_tag, resource_name, unnest([3, 3, 4, 5]) as priority,
        lower(unnest([resource_id, split_part(resource_id, '/', -1), name_tag, resource_name]))
            as name
    from (select distinct resource_id, name_tag, resource_name from periods)
),
named_hosts as (
    select distinct (resource_id, name_tag, resource_name) as names, host, priority
    from (select *, unnest([name, short_name(name)]) as name_key from billed_names)
    join spellings using (name_key)
),
billed_keys as (
    select period_id, start_ms, end_ms, is_group_member, group_host,
        unnest(match_keys_of(resource_key, resource_name)) as resource_key
    from periods
),
candidates as (
    select
        period_id, host, priority, ingest_number,
        greatest(period.start_ms, host_match.start_ms) as start_ms,
        least(period.end_ms, host_match.end_ms) as end_ms,
        greatest(0, first_seen_ms - period.end_ms, period.start_ms - last_seen_ms) as unseen_ms
    from billed_keys as period join stg_host_matches as host_match using (resource_key)
    where host_match.start_ms < period.end_ms and period.start_ms < host_match.end_ms
        and (is_group_member is not true or host = group_host)
    union all
    select period_id, host, priority, 0, start_ms, end_ms, 0
    from periods join named_hosts
        on names is not distinct from (resource_id, name_tag, resource_name)
    where is_group_member is not true
),
-- The hosts file wins. Otherwise a machine with several names takes the one in use at the time.
preferred as (
    select candidates.* from candidates left join stg_host_activity using (host)
    where end_ms > start_ms
    qualify row_number() over (
        partition by period_id
        order by priority > 1,
            coalesce(priority = 1 or first_active_ms < end_ms and start_ms <= last_active_ms, false)
                desc,
            priority, unseen_ms, ingest_number desc, start_ms - end_ms, host
    ) = 1
),
-- A weaker match ends early if a stronger one begins in the middle of its period.
late_starts as (
    select host, priority, preferred.start_ms from preferred join periods using (period_id)
    where preferred.start_ms > periods.start_ms
),
chosen as (
    select own.* replace (least(own.end_ms, min(stronger.start_ms)) as end_ms)
    from preferred as own
    left join late_starts as stronger on stronger.host = own.host
        and stronger.priority < own.priority and stronger.start_ms > own.start_ms
        and stronger.start_ms < own.end_ms
    group by own.period_id, own.host, own.priority, own.ingest_number, own.start_ms, own.end_ms,
        unseen_ms
),
sampled as (
    select host, max(gpus) as sampled_gpus
    from (
        select host, count(distinct gpu_index) as gpus from stg_sample_series group by host
        union all select host, gpu_count from stg_host_descriptions
    )
    group by host
),
sized as (
    select
        chosen.*,
        resource_key,
        if(is_billed_per_gpu, greatest(gpu_count, sampled_gpus), coalesce(gpu_count, sampled_gpus))
            as gpu_count,
        if(is_billed_per_gpu, billed_ms / greatest(periods.gpu_count, sampled_gpus),
            billed_ms)::bigint
            as machine_ms,
        coalesce(lag(periods.end_ms) over by_time = periods.start_ms, false) as was_running,
        coalesce(lead(periods.start_ms) over by_time = periods.end_ms, false) as keeps_running
    from chosen join periods using (period_id) left join sampled using (host)
    window by_time as (partition by resource_key, group_host order by periods.start_ms, period_id)
),
-- Several machines may have the same name in one period. If they ran in turn, as when a spot
-- machine is replaced, they split the period. If they ran at once, as in a scaling group, none is
-- matched, since any of them could be the host.
sharing as (
    select *, end_ms - start_ms - sum(machine_ms) over same_period as slack_ms,
        count(*) over same_period as machines,
        row_number() over in_turn as turn,
        sum(machine_ms) over in_turn as running_ms
    from (
        select * from sized
        qualify rank() over (partition by host, start_ms, end_ms
                order by priority, ingest_number desc) = 1
            or sum(machine_ms) over (partition by host, start_ms, end_ms) <= end_ms - start_ms
    )
    window
        same_period as (partition by host, start_ms, end_ms),
        in_turn as (same_period order by was_running desc, keeps_running, period_id)
),
windows as (
    select
        period_id, host, gpu_count, machine_ms, was_running, keeps_running,
        if(turn = 1, start_ms,
            start_ms + running_ms - machine_ms + slack_ms * (turn - 1) // machines)::bigint
            as start_ms,
        if(turn = machines, end_ms, start_ms + running_ms + slack_ms * turn // machines)::bigint
            as end_ms
    from sharing
    where machines = 1 or slack_ms > -0.25 * (end_ms - start_ms)
),
clipped as (
    select * replace (greatest(start_ms, max(end_ms) over (
        partition by host order by start_ms, end_ms, period_id
        rows between unbounded preceding and 1 preceding
    )) as start_ms)
    from windows
)
select
    *,
    -- Quantities are rounded, so 3,599 seconds is a whole hour.
    if(machine_ms / (end_ms - start_ms) between 0.995 and 1.005, 1,
        machine_ms / (end_ms - start_ms))
        as billed_share
from clipped
where end_ms > start_ms
