-- Grain: one row per billed period whose machine has a known host name.
-- Promise: the windows of one host never overlap, so no GPU-second is booked twice.
with periods as (select * from core_billed_periods where resource_key is not null),
spellings as (select distinct name_key, host from stg_host_names),
billed_names as (
    select period_id, start_ms, end_ms, unnest([2, 2, 3, 4]) as priority,
        lower(unnest([resource_id, split_part(resource_id, '/', -1), name_tag, resource_name]))
            as name
    from periods
),
stated as (
    select record.* exclude (host), names.host
    from stg_host_records as record join stg_host_names as names on names.name = record.host
),
candidates as (
    select
        period_id, host, 1 as priority, ingest_number,
        greatest(periods.start_ms, stated.start_ms) as start_ms,
        least(periods.end_ms, stated.end_ms) as end_ms
    from (select *, unnest([resource_key, split_part(resource_key, '/', -1)]) as key from periods)
        as periods
    join stated on stated.resource_key = key
        and stated.start_ms < periods.end_ms and periods.start_ms < stated.end_ms
    union all
    select period_id, host, priority, 0, start_ms, end_ms
    from (select *, unnest([name, short_name(name)]) as name_key from billed_names)
    join spellings using (name_key)
),
chosen as (
    select * from candidates
    where end_ms > start_ms
    qualify row_number() over (
        partition by period_id order by priority, ingest_number desc, start_ms - end_ms, host
    ) = 1
),
sampled as (
    select host, count(distinct gpu_index) as sampled_gpus
    from stg_sample_series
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
    window by_time as (partition by resource_key order by periods.start_ms, period_id)
),
-- Several machines may bear one name in a period: one after another, as when a spot machine is
-- replaced, or at once, as in a scaling group. Then nobody can say which of them the host is.
sharing as (
    select *, end_ms - start_ms - sum(machine_ms) over same_period as slack_ms,
        count(*) over same_period as machines,
        row_number() over in_turn as turn,
        sum(machine_ms) over in_turn as running_ms
    from (
        select * from sized
        qualify (priority, -ingest_number) = min((priority, -ingest_number))
            over (partition by host, start_ms, end_ms)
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
