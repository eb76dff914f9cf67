-- Grain: one row per attempt that did not complete. `verdict` is NULL where it is not waste.
with described as (
    select
        attempt.* exclude (checkpoint_ms), kept.* exclude (attempt_id),
        end_ms - start_ms as length_ms,
        not coalesce(has_worked, true) as never_worked,
        -- A tracker always writes an exit record unless it is killed.
        outcome = 'cancelled' or outcome = 'unknown' and origin in ('wandb', 'mlflow', 'run')
            -- A tracker's run that goes on under the same id was resumed.
            and (next_run.run_id is distinct from run_id or is_begun_afresh) as is_stopped,
        case
            when not (is_stopped or outcome = 'failed') or has_kept_some or is_research
                or kind = 'interactive' or coalesce(next_run.is_resumed, false) then null
            when length_ms <= getvariable('trial_ms') and next_run is not null
                then concat('It kept nothing, and run ', next_run.run_id, ' followed ',
                    counted(greatest(0, next_run.start_ms - end_ms) // minute_ms(), 'minute'), ' later.')
            when is_stopped and last_step > 0 and (never_saved
                or is_begun_afresh and sequel_wait_ms <= getvariable('restart_ms')) then evidence
        end as trial_evidence
    from core_attempts as attempt
    join core_kept_work as kept using (attempt_id)
    left join (select attempt_id, has_worked from core_work_ends) using (attempt_id)
),
judged as (
    select
        *,
        case
            when outcome in ('gpu_oom', 'host_oom') then ['oom_retry', outcome]
            when trial_evidence is not null
                then ['ablation_tax', if(outcome = 'failed', 'failed_trial', 'cancelled_trial')]
            when outcome = 'preempted' then ['interrupted', 'preemption']
            when outcome = 'node_failure' then ['interrupted', 'node_failure']
            when outcome = 'failed' then ['interrupted', 'crash']
            when outcome = 'timeout' and basis <> 'assumed' then ['interrupted', 'timeout']
            -- A job often requeues itself just after it has saved.
            when outcome = 'requeued' and basis <> 'assumed' then ['interrupted', 'preemption']
        end as verdict,
        coalesce(verdict[1] = 'ablation_tax', false) as is_trial
    from described
)
select
    attempt_id, allocation_id, verdict, saved_ms,
    case when is_trial then 'nothing_saved' when verdict is not null then basis end as lost_work_basis,
    case
        when is_trial then trial_evidence
        when verdict is not null then evidence || if(never_worked, ' Its GPUs never worked.', '')
    end as lost_work_evidence,
    case
        when verdict is null then null
        when is_trial or never_worked and basis = 'assumed' then start_ms
        else greatest(start_ms, earlier_kept_ms,
            coalesce(kept_until_ms, worked_until_ms - getvariable('lost_work_ms')))
    end as lost_from_ms,
    -- An attempt that never worked is lost whole, and so is a short trial.
    never_worked or is_trial and length_ms <= getvariable('trial_ms') as is_idle_time_lost,
    -- For the top of the range of waste: all that it is not known to have kept.
    case
        when verdict is null and (is_research or kind <> 'training'
            or not (is_stopped or outcome in ('timeout', 'requeued'))) then null
        when is_begun_afresh and basis <> 'finished' then start_ms
        else greatest(start_ms, earlier_kept_ms, kept_until_ms)
    end as unsaved_from_ms
from judged
