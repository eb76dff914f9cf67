-- Grain: one row per host and span of one day in which nothing about its price or state changes.
-- Only time that belongs in the ledger is kept: time that is billed, or in which the host is known
-- to have been there.
with billed as (
    select host_id, period_id, start_ms, end_ms, gpu_count
    from core_period_hosts join core_hosts using (host)
),
signs_of_life as (
    select host_id as key, start_ms, end_ms from core_sampled_spans
    union all select host_id, start_ms, end_ms from core_claims
),
up as (from join_spans(signs_of_life, 0)),
-- A node that ran nothing is not in that day's export, so the export speaks for its whole cluster.
-- Where clusters have no name, nodes that are named alike are taken as one cluster.
export_families as (
    select distinct source_id, regexp_replace(lower(host), '\d+', '', 'g') as family
    from stg_attempt_records
),
export_windows as (
    select host_id as key, epoch_ms(export.started_at) as start_ms,
        epoch_ms(export.ended_at) as end_ms
    from core_hosts as host
    join export_families on family = regexp_replace(lower(host.host), '\d+', '', 'g')
    join scheduler_windows as export using (source_id)
    where is_scheduled and export.cluster is null
    union all
    select host_id, epoch_ms(started_at), epoch_ms(ended_at)
    from core_hosts join scheduler_windows using (cluster)
    where is_scheduled
),
covered as (from join_spans(export_windows, 0) where end_ms > start_ms),
-- Owned GPUs cost money between signs of life too. And where a logger is the only source, a gap
-- of up to a day is more likely its outage than the machine's absence.
logger_spans as (
    select key, start_ms, end_ms from up
    join core_hosts on host_id = key left join core_owned_hosts using (host_id)
    where not has_runs and owned_gpus is null
),
present as (
    from join_spans(logger_spans, day_ms())
    union all
    select key, min(start_ms), max(end_ms) from up join core_owned_hosts on host_id = key
    group by key
),
all_spans as (
    select host_id, start_ms, end_ms from billed
    union all from up union all from covered union all from present
),
cuts as (
    select host_id, unnest([start_ms, end_ms]) as at_ms from all_spans
    union
    select host_id, unnest(days_of(start_ms, end_ms)[2:]) * day_ms() from all_spans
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
        ceil(coalesce(billed.gpu_count, later.gpu_count))::integer as billed_gpus,
        coalesce(up.end_ms > spans.start_ms, false) as is_up,
        coalesce(covered.end_ms > spans.start_ms, false) as is_covered,
        coalesce(present.end_ms > spans.start_ms, false) as is_present
    from spans
    asof left join billed on billed.host_id = spans.host_id and billed.start_ms <= spans.start_ms
    asof left join billed as later on later.host_id = spans.host_id
        and later.start_ms > spans.start_ms
    asof left join up on up.key = spans.host_id and up.start_ms <= spans.start_ms
    asof left join covered on covered.key = spans.host_id and covered.start_ms <= spans.start_ms
    asof left join present on present.key = spans.host_id and present.start_ms <= spans.start_ms
    where spans.end_ms is not null
)
select
    row_number() over (order by host_id, start_ms) as span_id,
    host_id, start_ms, end_ms, start_ms // day_ms() as day, period_id, nearest_period_id, is_up,
    coalesce(range(coalesce(billed_gpus, owned_gpus))::integer[], sampled_gpus) as known_gpus,
    -- A host's GPU count is never guessed from jobs, so without one nothing is known to be free.
    is_covered and len(known_gpus) > 0 as is_covered,
    -- A billed machine of unknown size still needs one GPU to carry its cost.
    if(len(known_gpus) = 0 and flagged.period_id is not null, [0], known_gpus) as gpu_pool
from flagged join core_hosts using (host_id) left join core_owned_hosts using (host_id)
where period_id is not null or is_up or not is_rented and (flagged.is_covered or is_present)
