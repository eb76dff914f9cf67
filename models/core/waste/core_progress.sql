-- Grain: one row per attempt whose progress is known. An allocation whose own log shows no steps
-- takes that of the last run inside it. `logged_id` is the attempt whose steps they are.
with inside as (
    select
        progress.* replace (
            allocation_id as attempt_id,
            -- The runs before it are judged on their own.
            greatest(earlier_kept_ms,
                if(min(end_ms) over allocation <= start_ms + clock_skew_ms(), start_ms, null))
                as earlier_kept_ms
        ),
        attempt_id as logged_id
    from core_attempts left join stg_attempt_progress as progress using (attempt_id)
    where allocation_id is not null
    window allocation as (partition by allocation_id)
    qualify row_number() over (allocation order by end_ms desc, last_step desc, attempt_key) = 1
        and training_count is not null
),
candidates as (select *, attempt_id as logged_id from stg_attempt_progress union all by name from inside),
-- The log and the tracker describe one training, and each may know what the other does not.
merged as (
    select * replace (
        first(program order by program is null, program) over attempt as program,
        max(sequel) over attempt as sequel,
        max(save_interval_steps) over same_unit as save_interval_steps,
        max(save_count) over attempt as save_count,
        max(last_save_step) over same_unit as last_save_step,
        max(last_save_ms) over attempt as last_save_ms,
        max(earlier_kept_ms) over attempt as earlier_kept_ms,
        bool_or(is_saving_off) over attempt as is_saving_off,
        bool_or(has_failed_save) over attempt as has_failed_save
    )
    from candidates
    window attempt as (partition by attempt_id), same_unit as (partition by attempt_id, unit)
    qualify row_number() over (attempt order by
        last_step is null, unit = 'epoch', last_step_ms is null, time_slack_ms, logged_id <> attempt_id) = 1
),
timed as (
    select
        attempt_id as logged_id,
        list({'step': step, 'at_ms': at_ms, 'pause_ms': pause_ms} order by step, at_ms) as steps,
        median(pause_ms) as usual_pause_ms,
        max(pause_ms) as longest_pause_ms
    from stg_attempt_steps where kind = 'step' and at_ms is not null and step is not null
    group by all
)
select
    *,
    -- The last step at which its configuration would have saved, short of a save that failed.
    (last_step - coalesce(has_failed_save, false)::integer) // nullif(save_interval_steps, 0)
        * save_interval_steps as due_save_step,
    case
        when save_count > 0 then last_save_step
        when not coalesce(is_saving_off, false) and due_save_step > coalesce(resumed_from_step, 0)
            then due_save_step
    end as last_checkpoint_step
from merged left join timed using (logged_id)
