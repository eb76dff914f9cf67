-- Grain: one row per source and start of a run id whose records differ in their source or times.
-- first_ms and last_ms span all the records that overlap this one. A month takes them together, so
-- that it never sees an outdated record without the one that corrects it.
with records as not materialized (
    select hash(origin, run_id) as key, source_id, ingest_number, outcome, last_seen_ms,
        epoch_ms(started_at) as start_ms
    from stg_dated_records
),
repeated as (
    select key from records group by key
    having min(hash(source_id, start_ms, last_seen_ms)) <> max(hash(source_id, start_ms, last_seen_ms))
),
versions as (
    select
        key, source_id, ingest_number, start_ms,
        bool_and(outcome = 'running') as is_running,
        -- Once an attempt has finished, the records that showed it running have no say in its end.
        if(is_running and not bool_and(is_running) over (partition by key, start_ms),
            start_ms, max(last_seen_ms)) as end_ms
    from records semi join repeated using (key)
    group by key, source_id, ingest_number, start_ms
)
select
    key, source_id, version.start_ms, span.start_ms as first_ms, span.end_ms as last_ms,
    dense_rank() over (partition by key, span.start_ms order by ingest_number, source_id desc)
        as load_rank
from versions as version
asof join (from join_spans(versions, clock_skew_ms())) as span using (key, start_ms)
