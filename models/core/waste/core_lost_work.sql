-- Grain: one row per span of an allocation whose work was lost, or was a discarded trial.
-- Promise: the spans of one allocation never overlap.
with followed as (
    select
        attempt.*,
        attempt.end_ms - attempt.start_ms as length_ms,
        next.start_ms - attempt.end_ms as wait_ms
    from core_attempts as attempt
    asof left join (select distinct experiment, start_ms from core_attempts) as next
        on next.experiment = attempt.experiment
        and next.start_ms > greatest((attempt.start_ms + attempt.end_ms) // 2,
            attempt.end_ms - clock_skew_ms())
),
judged as (
    select
        *,
        case
            when outcome in ('gpu_oom', 'host_oom') then ['oom_retry', outcome]
            when outcome in ('cancelled', 'failed')
                and length_ms <= getvariable('trial_ms')
                and coalesce(checkpoint_ms <= start_ms, true)
                and kind <> 'interactive' and sweep is null
                and wait_ms <= getvariable('trial_follow_up_ms')
                then ['ablation_tax', outcome || '_trial']
            when outcome = 'preempted' then ['interrupted', 'preemption']
            when outcome = 'node_failure' then ['interrupted', 'node_failure']
            when outcome = 'failed' then ['interrupted', 'crash']
            when outcome = 'timeout' and checkpoint_ms is not null then ['interrupted', 'timeout']
        end as verdict,
        verdict[1] <> 'ablation_tax' and checkpoint_ms is null as is_assumed,
        greatest(start_ms, if(verdict[1] = 'ablation_tax', start_ms,
            coalesce(checkpoint_ms, end_ms - getvariable('lost_work_ms')))) as lost_from_ms
    from followed
),
-- Where runs overlap inside an allocation, it is unknown whose GPU time a failure wasted.
nested as (
    select
        *,
        coalesce(start_ms < max(end_ms)
            over (by_start rows between unbounded preceding and 1 preceding), false)
            or coalesce(end_ms > lead(start_ms) over by_start, false) as overlaps_another
    from judged
    where allocation_id is not null
    window by_start as (partition by allocation_id order by start_ms, attempt_id)
),
-- An allocation's failure does not undo the runs that finished inside it.
finished_inside as (
    select allocation_id as attempt_id, max(end_ms) as kept_until_ms
    from nested where outcome = 'completed' group by allocation_id
),
own as (
    select
        attempt_id, verdict, is_assumed, end_ms,
        case
            when kept_until_ms is not null then greatest(lost_from_ms, kept_until_ms)
            -- The whole attempt is lost, including any wait between the machine's launch and its
            -- start.
            when lost_from_ms = start_ms then 0
            else lost_from_ms
        end as start_ms
    from judged left join finished_inside using (attempt_id)
    where allocation_id is null and verdict is not null
),
spans as (
    from own
    union all by name
    select
        allocation_id as attempt_id, nested.verdict, nested.is_assumed,
        lost_from_ms as start_ms, least(nested.end_ms, own.start_ms) as end_ms
    from nested left join own on own.attempt_id = allocation_id
    where nested.verdict is not null and not overlaps_another
)
select attempt_id, start_ms, end_ms, verdict[1] as category, verdict[2] as reason, is_assumed
from spans
where end_ms > start_ms
