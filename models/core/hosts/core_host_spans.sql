-- Grain: one row per host and span of one day in which nothing about its price or state changes.
-- Only time that belongs in the ledger is kept: time that is billed, or in which the host is known
-- to have been there.
with billed as (
    select host_id, period_id, start_ms, end_ms, gpu_count
    from core_period_hosts join core_hosts using (host)
),
signs_of_life as (
    select host_id as key, start_ms, end_ms from core_sampled_spans
    union all select host_id, start_ms, end_ms from core_gpu_requests
),
up as (from join_spans(signs_of_life, 0)),
scheduled as (from core_hosts where is_scheduled),
export_windows as (
    select host_id as key, start_ms, end_ms
    from scheduled join stg_scheduler_coverage on family = host_family(host)
    union all
    select host_id, start_ms, end_ms from scheduled join stg_scheduler_coverage using (cluster)
),
covered as (from join_spans(export_windows, 0)),
-- Owned GPUs cost money between runs and samples too. And on a host with only samples, a gap of up
-- to a day more likely means that the logger was down than that the machine was gone.
logger_spans as (
    select key, start_ms, end_ms from up
    join core_hosts on host_id = key left join core_owned_hosts using (host_id)
    where not has_runs and owned_gpus is null
),
present as (
    from join_spans(logger_spans, day_ms())
    union all
    select key, min(start_ms), max(end_ms)
    from (
        from up
        union all
        select host_id, present_from_ms, present_until_ms
        from stg_host_history join core_hosts using (host)
    )
    join core_owned_hosts on host_id = key
    group by key
    having min(start_ms) < max(end_ms)
),
polled as (
    select host_id, polled_id, unbilled_ms, start_ms, end_ms, may_still_run,
        ceil(gpu_count)::integer as gpu_count
    from core_polled_spans join core_hosts using (host)
),
-- For rented nodes, trust the bills as far as they go, and the cluster's listing only after that.
node_spans as (
    select host_id as key, end_ms, greatest(start_ms, if(
        is_rented, coalesce((select max(end_ms) from core_billed_periods), never_ms()), 0
    )) as start_ms
    from stg_node_spans join core_hosts using (host)
    union all
    select host_id, end_ms, start_ms from polled
),
proper_node_spans as (from node_spans where end_ms > start_ms),
listed as (from join_spans(proper_node_spans, 0)),
states as (from stg_host_states join (select host, host_id from core_hosts) using (host)),
all_spans as (
    select host_id, start_ms, end_ms from billed
    union all select host_id, unbilled_ms, end_ms from polled
    union all from listed
    union all from up union all from covered union all from present
    union all select host_id, start_ms, end_ms from states where state is not null
),
cuts as (
    select host_id, unnest([start_ms, end_ms]) as at_ms from all_spans
    union
    select host_id, unnest(days_of(start_ms, end_ms)[2:]) * day_ms() from all_spans
    union
    select host_id, start_ms from polled
    union
    select host_id, unnest([start_ms, end_ms]) from states semi join scheduled using (host_id)
    union
    select host_id, unnest([start_ms, end_ms])
    from core_unmatched_spans,
        (select distinct host_id from core_host_rates where not names_the_host)
),
spans as (
    select host_id, at_ms as start_ms,
        lead(at_ms) over (partition by host_id order by at_ms) as end_ms
    from cuts
),
flagged as (
    select
        spans.*,
        if(billed.end_ms > spans.start_ms, billed.period_id, null) as period_id,
        coalesce(billed.period_id, later.period_id) as nearest_period_id,
        -- A machine that was up at the last poll stays the host until the bill shows another
        -- machine.
        if(
            not coalesce(billed.end_ms > spans.start_ms, false) and (
                polled.end_ms > spans.start_ms
                or may_still_run and coalesce(billed.end_ms <= polled.end_ms, true)
            ),
            polled.polled_id, null
        ) as unbilled_polled_id,
        if(unbilled_polled_id is null, ceil(coalesce(billed.gpu_count, later.gpu_count))::integer,
            polled.gpu_count) as billed_gpus,
        coalesce(listed.end_ms > spans.start_ms, false) as is_listed,
        coalesce(up.end_ms > spans.start_ms, false) as is_up,
        coalesce(states.end_ms > spans.start_ms, false) as has_state,
        if(has_state, states.state, null) as state,
        if(has_state, states.reserved_for, null) as reserved_for,
        has_state and is_unread as has_unread_job,
        -- A bill shows that the host was there, even before its first job.
        coalesce(covered.end_ms > spans.start_ms, false)
            and not (has_state and is_absent and not coalesce(billed.end_ms > spans.start_ms, false))
            as is_covered,
        coalesce(present.end_ms > spans.start_ms, false) as is_present
    from spans
    asof left join billed on billed.host_id = spans.host_id and billed.start_ms <= spans.start_ms
    asof left join billed as later on later.host_id = spans.host_id
        and later.start_ms > spans.start_ms
    asof left join polled on polled.host_id = spans.host_id and unbilled_ms <= spans.start_ms
    asof left join listed on listed.key = spans.host_id and listed.start_ms <= spans.start_ms
    asof left join up on up.key = spans.host_id and up.start_ms <= spans.start_ms
    asof left join covered on covered.key = spans.host_id and covered.start_ms <= spans.start_ms
    asof left join states on states.host_id = spans.host_id and states.start_ms <= spans.start_ms
    asof left join present on present.key = spans.host_id and present.start_ms <= spans.start_ms
    -- A longer run is judged only on the part whose samples the month reads.
    where spans.end_ms is not null and coalesce(
        spans.start_ms between getvariable('widest_first_ms') and getvariable('widest_last_ms') - 1,
        true
    )
)
select
    row_number() over (order by start_ms, host_id) as span_id,
    host_id, start_ms, end_ms, start_ms // day_ms() as day, period_id, nearest_period_id, is_up,
    unbilled_polled_id as polled_id, state, reserved_for,
    coalesce(range(coalesce(billed_gpus, owned_gpus))::integer[], sampled_gpus) as known_gpus,
    -- A host's GPU count is never guessed from jobs. With no count, no GPU is known to be free.
    is_covered and len(known_gpus) > 0 and not has_unread_job as is_covered,
    -- A billed machine of unknown size still needs one GPU to carry its cost.
    if(len(known_gpus) = 0 and flagged.period_id is not null, [0], known_gpus) as gpu_pool
from flagged join core_hosts using (host_id) left join core_owned_hosts using (host_id)
where period_id is not null or is_up or is_listed
    or (flagged.is_covered or is_present or state is not null) and not is_rented and (
        not may_come_and_go or host_id in (select host_id from core_host_rates where gpu_count > 0)
    )
