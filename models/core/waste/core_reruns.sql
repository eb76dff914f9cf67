-- Grain: one row per attempt that did not complete, with the next run of its experiment, if that
-- came within `trial_follow_up_hours`, and whether it is a trial of a declared or evident sweep.
-- Renamed reruns count: those of one user with the same program, or the same stem of a name.
with attempts as (
    select
        attempt_id, origin, run_id, start_ms, end_ms, outcome, sweep, name, is_resumed,
        coalesce(epoch_ms(submitted_at), start_ms) as launch_ms,
        experiment,
        if(experiment = concat("user" || '/') || name, "user" || '/' || name_stem(name), null) as stem,
        "user" || '/' || program as program
    from core_attempts left join core_progress using (attempt_id)
),
lines as (
    select attempt_id, run_id, start_ms, end_ms, outcome, is_resumed, launch_ms, hash(line) as key
    from (
        select *, unnest(['e' || experiment, 's' || stem, 'p' || program]) as line from attempts
    )
    where line is not null
),
starts as (
    select key, start_ms,
        max({'is_resumed': coalesce(is_resumed, false), 'end_ms': end_ms, 'run_id': run_id}) as run
    from lines group by all
),
followed as (
    select
        attempt_id,
        min({'start_ms': next.start_ms, 'end_ms': run.end_ms, 'run_id': run.run_id,
            'is_resumed': run.is_resumed}) as next_run
    from (from lines where outcome <> 'completed') as own
    asof join starts as next on next.key = own.key
        and next.start_ms > greatest((own.start_ms + own.end_ms) // 2, own.end_ms - clock_skew_ms())
    where next.start_ms - own.end_ms <= getvariable('trial_follow_up_ms')
    group by attempt_id
),
-- Three runs launched within a minute. Quick failures are left out, since they follow one another.
siblings as (
    select attempt_id
    from (
        select key, launch_ms, run_id, unnest(list(attempt_id)) as attempt_id
        from lines where end_ms - start_ms > 2 * minute_ms() group by key, launch_ms, run_id
    )
    qualify count(distinct run_id) over (partition by key order by launch_ms
        range between clock_skew_ms() preceding and clock_skew_ms() following) >= 3
)
select
    attempt_id, next_run,
    sweep is not null or attempt_id in (from siblings)
        or origin in ('slurm', 'pbs') and regexp_matches(run_id, '^\d+(_\d+$|\[\d+\])')
        or regexp_matches(words(concat(name, ' ', split_part(program, '/', -1))),
            '\b(sweeps?|optuna|hpo|hyperopt|katib|ray tune|grid search|wandb agent)\b') as is_research
from attempts left join followed using (attempt_id)
where outcome not in ('completed', 'running')
