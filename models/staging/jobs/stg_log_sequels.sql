-- Grain: one row per logged attempt that a later one resumed, or began again from nothing.
-- The later one may start in the same month or the next, so this is decided over all of history.
with logged as (
    select
        attempt.origin, run_id, start_ms, max(last_seen_ms) as end_ms,
        arg_max(columns('^(unit|program|total_steps|last_step|resumed_from_step)$'),
            (training_number, unit = 'step', log.last_step, ingest_number, training_id)),
        -- Of several trainings in one script, the first follows the attempt before.
        arg_min(is_resumed, (training_number, not is_resumed)) as is_resumed,
        bool_or(ending = 'finished' and trainings_after = 0) as has_finished
    from stg_log_attempts as attempt join stg_logged_trainings as log using (training_id)
    group by all
),
described as (
    select origin, run_id, epoch_ms(started_at) as start_ms, max("user") as "user",
        max(coalesce(experiment, name)) as experiment
    from stg_dated_records where run_id in (select run_id from logged)
    group by all
),
-- An attempt has three lines of succession, the surest first.
lines as (
    select
        *,
        unnest([1, 2, 3]) as closeness,
        unnest([concat(origin, '/', "user", '/', run_id), concat("user", '/') || experiment,
            "user" || '/' || program]) as line
    from logged join described using (origin, run_id, start_ms)
),
numbered as (
    select *, row_number() over (partition by closeness, line order by start_ms, origin, run_id)
        as place
    from lines where line is not null
),
pairs as (
    select
        own, later, own.closeness,
        coalesce(later.unit = own.unit, true) and coalesce(
            -- A save on the way out may lie a little past the last step that was logged.
            later.resumed_from_step
                between coalesce(own.resumed_from_step, 0) and 1.1 * own.last_step + 1,
            true) as fits
    from (select *, unnest(range(greatest(1, place - 20), place)) as earlier_place
        from numbered where is_resumed) as later
    join numbered as own on own.closeness = later.closeness and own.line = later.line
        and own.place = later.earlier_place
    where later.start_ms >= own.end_ms - clock_skew_ms()
        and date_diff('month', epoch_ms(own.end_ms), epoch_ms(later.start_ms)) <= 1
        and may_be_one_training(own, later)
),
resumes as (
    from pairs where fits
    qualify row_number() over (partition by later.origin, later.run_id, later.start_ms order by
        closeness = 1 desc, coalesce(later.total_steps <> own.total_steps, false), own.last_step is null,
        own.end_ms desc, own.run_id) = 1
),
sequels as (
    from resumes
    union all
    select own, later, own.closeness, true
    from numbered as own
    asof join numbered as later on later.closeness = own.closeness and later.line = own.line
        and later.start_ms > greatest(own.start_ms, own.end_ms - clock_skew_ms())
    where not later.is_resumed and later.start_ms - own.end_ms <= 7 * day_ms()
        and may_be_one_training(own, later)
)
select
    own.origin, own.run_id, own.start_ms,
    arg_min({
        'run_id': later.run_id, 'start_ms': later.start_ms, 'is_resumed': later.is_resumed,
        'step': later.resumed_from_step
    }, (not later.is_resumed, -later.resumed_from_step, closeness, later.start_ms, later.run_id))
        as sequel
from sequels
-- Nothing later changes what a finished attempt lost, so leave its month alone.
where not coalesce(own.has_finished, false)
group by all
