-- Grain: one row per notebook, or group of one user's processes, and span in which it used GPUs
-- outside every job, pod and recorded run.
with records as (
    select run_id, short_name(host) as host_key, epoch_ms(started_at) as start_ms,
        coalesce(epoch_ms(ended_at), never_ms()) as end_ms,
        if(sample_host is null, gpu_indices, null) as gpu_indices
    from (
        from attempt_records
        union all by name from stg_pod_attempts
        union all by name from stg_seen_allocations
    )
    where gpu_count > 0
        and exists (from stg_use_spans)
),
spans as (
    from stg_use_spans where not is_scheduled and coalesce(notebook, "user") is not null
),
daily_spans as (select *, unnest(days_of(start_ms, end_ms)) as day from spans),
daily_records as (
    select *, unnest(days_of(start_ms, least(end_ms, (select max(end_ms) from spans)))) as day
    from records semi join spans using (host_key)
),
-- A record that does not name its GPUs may have had any GPU of the host.
overlapping as (
    select span_id as key, record.start_ms, record.end_ms
    from daily_spans as span
    join daily_records as record on record.host_key = span.host_key and record.day = span.day
        and record.start_ms < span.end_ms and span.start_ms < record.end_ms
    where coalesce(list_contains(record.gpu_indices, gpu_index), true)
    union all
    select span_id, record.start_ms, record.end_ms
    from spans as span
    join records as record on record.run_id = span.run_id
        and record.start_ms < span.end_ms and span.start_ms < record.end_ms
),
covered as (from join_spans(overlapping, 0)),
remainders as (
    select key as span_id, end_ms as from_ms,
        lead(start_ms, 1, never_ms()) over (partition by key order by start_ms) as until_ms
    from covered
    union all
    select key, 0, min(start_ms) from covered group by key
),
-- A process starts a little before its run and ends a little after. Those margins are not a
-- separate run.
uncovered as (
    select spans.* replace (greatest(start_ms, from_ms) as start_ms, least(end_ms, until_ms) as end_ms)
    from spans left join remainders using (span_id)
    where from_ms is null or overlap_ms(start_ms, end_ms, from_ms, until_ms) > 5 * clock_skew_ms()
),
-- Processes that start together and end together are the ranks of one job.
by_start as (
    select *, (host_key, "user", notebook, run_id, team, experiment) as owner,
        start_ms > lag(start_ms) over (partition by owner order by start_ms, end_ms, span_id)
            + clock_skew_ms() as is_later
    from uncovered
),
launches as (
    select *, count(*) filter (is_later) over (partition by owner order by start_ms) as launch
    from by_start
),
by_end as (
    select *, end_ms > lag(end_ms) over (partition by owner, launch order by end_ms, span_id)
        + clock_skew_ms() as is_longer
    from launches
),
grouped as (
    select *, count(*) filter (is_longer) over (partition by owner, launch order by end_ms) as finish
    from by_end
),
gathered as (
    select
        min(columns('^(source_id|host|cluster|run_id|notebook|user|team|experiment|pid)$')),
        min(start_ms) as start_ms,
        max(end_ms) as end_ms,
        list_sort(list(distinct gpu_index::integer)) as gpu_indices,
        list(distinct {'gpu': gpu_index, 'slice': mig_slice, 'share': slice_share}) as units
    from grouped
    group by owner, launch, finish
),
named as (
    select *, coalesce(run_id, notebook || '@' || host, concat("user", '@', host, ':' || pid)) as id
    from gathered
)
select
    source_id, 'process' as origin, cluster, host, "user", team, experiment, gpu_indices,
    -- Make the id unique, or overlapping records would be merged as versions of one attempt.
    if(start_ms < max(end_ms) over (
        partition by id, host order by start_ms, end_ms, gpu_indices
        rows between unbounded preceding and 1 preceding
    ), concat(id, '/gpu', array_to_string(gpu_indices, '+')), id) as run_id,
    notebook as name,
    if(notebook is null, null, 'interactive') as kind,
    epoch_ms(start_ms) as started_at,
    epoch_ms(end_ms) as ended_at,
    'unknown' as outcome,
    len(gpu_indices) as gpu_count,
    least(1, list_sum([coalesce(unit.share, 1) for unit in units]) / len(gpu_indices)) as gpu_share
from named
