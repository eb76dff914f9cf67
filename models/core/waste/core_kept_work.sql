-- Grain: one row per attempt that did not complete, with how much of its work was kept.
-- `kept_until_ms` is NULL where nothing shows it, and its start where it kept nothing.
with unfinished as (
    select
        attempt_id, run_id, start_ms, end_ms, outcome, checkpoint_ms, next_run, is_research,
        progress.* exclude (attempt_id, steps),
        coalesce(worked_until_ms, end_ms) as worked_until_ms,
        coalesce(resumed_from_step, if(is_resumed, first_step, 0), 0) as base_step,
        -- Steps with no clock are spread evenly over its work.
        list_prepend({'step': base_step, 'at_ms': greatest(start_ms, earlier_kept_ms), 'pause_ms': 0},
            coalesce(steps, [{'step': last_step, 'at_ms': coalesce(worked_until_ms, end_ms), 'pause_ms': 0}]))
            as points,
        -- Steps with only elapsed times were placed as late as can be, which a dead end disproves.
        if(steps is null, 0, least(time_slack_ms, end_ms - coalesce(worked_until_ms, end_ms)))
            as early_ms,
        -- A log that was copied while the run went on says nothing of its later saves.
        coalesce(ending is null and time_slack_ms = 0 and coalesce(worked_until_ms, end_ms) - last_step_ms
            > greatest(getvariable('lost_work_ms'), 3 * longest_pause_ms)
            and len(steps) >= 5, false) as is_log_behind
    from core_attempts
    join core_reruns using (attempt_id)
    left join core_progress as progress using (attempt_id)
    left join (select attempt_id, worked_until_ms from core_work_ends) using (attempt_id)
),
saves as (
    select
        *,
        greatest(checkpoint_ms, if(is_log_behind, null, coalesce(last_save_ms,
            if(last_step is null, null, time_of_step(points, last_checkpoint_step))) - early_ms))
            as saved_ms,
        coalesce(save_count > 0 or saved_ms > start_ms or last_checkpoint_step > 0, false) as has_saved,
        coalesce(sequel.is_resumed, false) as is_resumed_later,
        -- A run with no log in between may have resumed it, and a sweep's next trial is no rerun.
        coalesce(not sequel.is_resumed and (sequel.run_id = run_id
            or not is_research and coalesce(next_run.end_ms > sequel.start_ms, true)), false)
            as is_begun_afresh,
        -- Many scripts save at the very end without a word.
        coalesce((is_saving_off or due_save_step <= base_step and not is_log_behind
            or last_step is null and first_step_ms is not null and save_interval_steps > 0)
            and (has_failed_save or not coalesce(has_reached_total, false)), false) as never_saved
    from unfinished
),
judged as (
    select
        *,
        case
            when is_resumed_later and sequel.step is not null
                and (last_step is not null or sequel.step = last_checkpoint_step and saved_ms is not null)
                then 'resume'
            when has_reached_total and not coalesce(has_failed_save, false)
                and (last_checkpoint_step >= last_step - 1 or last_save_ms >= last_step_ms)
                then 'finished'
            when saved_ms is not null then 'checkpoint'
            when not has_saved and not is_resumed_later and (never_saved
                or is_begun_afresh and not coalesce(has_reached_total and not has_failed_save, false))
                then 'nothing_saved'
            else 'assumed'
        end as basis,
        coalesce(unit, 'step') || ' ' as at_step
    from saves
)
select
    attempt_id, basis, worked_until_ms, next_run, is_research, last_step,
    if(saved_ms > start_ms, saved_ms, null) as saved_ms,
    has_saved or is_resumed_later or earlier_kept_ms is not null
        or coalesce(has_reached_total and not coalesce(has_failed_save, false) or ending = 'finished',
            false) as has_kept_some,
    never_saved, is_begun_afresh, sequel.start_ms - end_ms as sequel_wait_ms, earlier_kept_ms,
    case basis
        when 'resume' then case
            when sequel.step <= base_step then start_ms
            when sequel.step = last_checkpoint_step then saved_ms
            when sequel.step > last_step then end_ms
            else time_of_step(points, sequel.step) - early_ms
        end
        when 'finished' then end_ms
        when 'checkpoint' then saved_ms
        when 'nothing_saved' then start_ms
    end as kept_until_ms,
    concat('It reached ' || at_step || format('{:,}', last_step)
        || coalesce(' of ' || format('{:,}', total_steps), '') || '. ', case
        when basis = 'resume' then concat('Run ', sequel.run_id, ' later resumed from ', at_step,
            format('{:,}', sequel.step), '.')
        when basis = 'finished' then 'It saved after its last step.'
        when basis = 'checkpoint' and saved_ms = checkpoint_ms
            then 'Its record gives the time of its last checkpoint.'
        when basis = 'checkpoint' and save_count > 0 then concat('Its last save was seen',
            ' at ' || at_step || format('{:,}', last_save_step), '.')
        when basis = 'checkpoint' then concat('It saves every ', counted(save_interval_steps, unit),
            ', so it last did at ', at_step, format('{:,}', last_checkpoint_step), '.')
        when basis = 'assumed' and is_resumed_later
            then concat('Run ', sequel.run_id, ' later resumed from it, at an unknown point.')
        when basis = 'assumed' then 'Nothing shows when it last saved.'
        when not never_saved then concat('No save was seen, and run ', sequel.run_id,
            ' then began again from nothing.')
        when is_saving_off then 'Its configuration turns saving off.'
        else concat('It saves every ', counted(save_interval_steps, coalesce(unit, 'step')),
            ', and ended before its first save.')
    end, if(has_failed_save, ' Its last try at saving failed.', '')) as evidence
from judged
