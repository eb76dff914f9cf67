-- Grain: one row per training of an attempt, from the latest version of each log, with its events.
-- Runs: as a view
with latest as (
    select
        attempt.* exclude (training_id),
        log.* exclude (origin, cluster, run_ids, host, training_id, run_ms, is_dated, ends_badly,
            training_count, trainings_after)
    from stg_log_attempts as attempt join stg_logged_trainings as log using (training_id)
    qualify rank() over (partition by attempt.origin, run_id, attempt.host, start_ms, log_id
        order by ingest_number desc, source_id) = 1
),
events as (
    select source_id, log_id, training_number,
        list_sort(list({'kind': kind, 'step': step, 'logged_ms': epoch_ms(logged_at),
            'pause_ms': pause_ms})) as events
    from training_events
    group by all
)
select latest.* exclude (source_id, ingest_number), events, sequel
from latest left join events using (source_id, log_id, training_number)
left join stg_log_sequels using (origin, run_id, start_ms)
