-- Grain: one row per month and job record that it reads.
-- Replaces: stg_dated_records
-- Runs: as a view
-- A record's file gives way to its rank among the records of its run, which later loads leave alone.
with spanned as not materialized (
    select
        record.* replace (
            coalesce(load_rank, 1)::varchar as source_id, coalesce(load_rank, 1) as ingest_number
        ),
        record.ingest_number as loaded_in,
        coalesce(repeated.first_ms, epoch_ms(started_at)) as from_ms,
        coalesce(repeated.last_ms, greatest(from_ms, last_seen_ms)) as to_ms,
        ended_at is null or outcome = 'running' as is_ongoing
    from stg_dated_records as record
    left join stg_repeated_runs as repeated on repeated.key = hash(origin, run_id)
        and repeated.source_id = record.source_id and repeated.start_ms = epoch_ms(started_at)
),
months as (
    select build_month, runs_first_ms, runs_last_ms, month.first_ms, month.last_ms, widest_last_ms
    from stg_month_windows as month join stg_month_extents using (build_month)
),
widened as (
    select build_month as widened_month, name, host_window.first_ms as host_first_ms,
        host_window.last_ms as host_last_ms
    from stg_month_hosts as host_window join stg_host_names using (host)
),
-- Of the snapshots that show an attempt running past the window, the first says all there is to say.
first_past_window as (
    select build_month as past_month, hash(origin, run_id, started_at, host) as past_key,
        min((last_seen_ms, ingest_number)) as first_past
    from (from stg_dated_records where ended_at is null or outcome = 'running')
    join months on epoch_ms(started_at) < last_ms and last_ms < last_seen_ms
    group by all
)
select
    build_month,
    spanned.* exclude (
        build_month, from_ms, to_ms, is_ongoing, runs_first_ms, runs_last_ms, first_ms, last_ms,
        widest_last_ms, cut_ms, loaded_in
    ) replace (
        if(ended_at > epoch_ms(cut_ms), epoch_ms(cut_ms), ended_at) as ended_at,
        least(last_seen_ms, cut_ms) as last_seen_ms
    )
from (
    select *, case when is_ongoing then last_ms when outcome = 'unknown' then widest_last_ms end as cut_ms
    from spanned join months on from_ms < runs_last_ms and runs_first_ms <= to_ms
) as spanned
left join widened on widened_month = build_month and widened.name = spanned.host
left join first_past_window on past_month = build_month
    and past_key = hash(origin, run_id, started_at, spanned.host)
where (
        from_ms < last_ms and first_ms <= to_ms
        or from_ms < host_last_ms and host_first_ms <= to_ms
        -- A tracker's run may lie inside a job that the month follows, under another host name.
        or origin in ('wandb', 'mlflow')
    )
    and coalesce(epoch_ms(started_at) < cut_ms, true)
    and not coalesce(is_ongoing and (last_seen_ms, loaded_in) > first_past, false)
