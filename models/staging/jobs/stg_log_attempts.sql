-- Grain: one row per logged training whose attempt was found, with a record of that attempt.
-- A log may have no date and a job id may come again, so this is decided over all of history.
with named as (
    select *, unnest(run_ids) as id, generate_subscripts(run_ids, 1) as id_position
    from stg_logged_trainings
),
pairs as (
    select
        training_id, attempt, id, id_position, run_ids, log_id, run_ms, is_dated,
        training_number, training_count, trainings_after, ends_badly,
        -- Any other id was picked out of a file's path, where a number may mean anything.
        id_position = 1 and log.host is null as is_stated,
        coalesce(contains(lower(parse_filename(log_id)), lower(attempt.name)), false) as has_name,
        case
            when run_ms is not null then greatest(start_ms - run_ms, run_ms - end_ms + 1, 0)
            when is_dated then greatest(start_ms - last_ms, first_ms - end_ms, 0)
        end as distance_ms,
        is_dated and (first_ms + last_ms) // 2 between start_ms and end_ms as is_during
    from named as log
    join (select attempt, unnest(ids) as id from stg_log_candidates as attempt) using (id),
        lateral (select attempt.start_ms, attempt.end_ms)
    where coalesce(log.origin = attempt.origin, true) and coalesce(log.cluster = attempt.cluster, true)
),
by_id as (
    select training_id, attempt
    from pairs
    where (is_stated or has_name or not regexp_full_match(id, '\d\d?(_\d+)?')
            and coalesce(distance_ms <= widest_zone_ms(), true))
        -- An array's id is also its last task's own, but `4123_0.out` is not that task's log.
        and not (starts_with(attempt.run_id, id || '_')
            and len([each for each in run_ids if starts_with(each, id || '_')]) > 0)
    qualify row_number() over (partition by training_id order by
        not is_stated, not has_name, id_position,
        if(run_ms is null, 0, distance_ms),
        coalesce(distance_ms > widest_zone_ms(), false),
        coalesce(contains(log_id, attempt.cluster), false) desc,
        (attempt.origin = 'slurm') = contains(parse_filename(log_id), 'slurm-') desc,
        -- A requeued job appends one training for each attempt. That holds in any time zone.
        training_count > 1 and training_count = attempt.attempt_count
            and training_number = attempt.attempt_number desc,
        is_during desc,
        -- Otherwise count back from the last attempt, or from the last that failed if the log does.
        abs(attempt.attempt_number + trainings_after - coalesce(
            if(ends_badly, attempt.last_unsuccessful_number, null), attempt.attempt_count)),
        ends_badly and attempt.is_completed,
        attempt.start_ms desc, attempt.origin, attempt.cluster, attempt.run_id
    ) = 1
),
-- An event file names its host. It is matched where just one attempt there fits its times best.
on_host as (
    select
        training_id, attempt,
        rank() over (partition by training_id order by
            attempt.origin in ('wandb', 'mlflow', 'run'),
            first_ms - attempt.start_ms > hour_ms() / 2
        ) as fit
    from (from stg_logged_trainings anti join by_id using (training_id)) as log
    join (select attempt, unnest(short_hosts) as host from stg_log_candidates as attempt) as held
        on held.host = short_name(log.host)
        and attempt.start_ms - clock_skew_ms() <= first_ms
        and last_ms <= attempt.end_ms + clock_skew_ms()
),
matched as (
    from by_id
    union all
    select training_id, any_value(attempt) from on_host where fit = 1
    group by training_id having count(*) = 1
)
select
    training_id, attempt.origin, attempt.run_id, attempt.host, attempt.start_ms,
    attempt.end_ms as last_seen_ms
from matched
