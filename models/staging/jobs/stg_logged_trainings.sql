-- Grain: one row per training in each loaded version of a log, an event file or a tracker's run.
with logged as (
    from trainings
    union all by name
    -- Release 0.1.0 kept only what ended a log.
    select
        source_id, path as log_id, 1 as training_number, [run_id] as run_ids,
        replace(signature, 'traceback', 'error') as ending, false as is_ending_final
    from log_signatures join sources using (source_id)
)
select
    logged.* exclude (run_at, first_at, last_at, ending_line),
    row_number() over (order by source_id, log_id, training_number) as training_id,
    ingest_number,
    epoch_ms(run_at) as run_ms,
    epoch_ms(first_at) as first_ms,
    epoch_ms(last_at) as last_ms,
    coalesce(clock in ('utc', 'local'), false) as is_dated,
    count(*) over log as training_count,
    training_count - training_number as trainings_after,
    coalesce(arg_max_null(ending, training_number) over log <> 'finished', false) as ends_badly
from logged join (select source_id, ingest_number from sources) using (source_id)
window log as (partition by source_id, log_id)
