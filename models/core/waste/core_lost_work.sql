-- Grain: one row per span of an allocation whose work was lost, was a discarded trial, or had diverged.
-- Promise: the spans of one allocation never overlap.
-- `spares_dead_time`: idle and hung time after the attempt's last work keeps its own verdict.
with judged as (
    select attempt.*, verdict, lost_from_ms, lost_work_basis = 'assumed' as is_assumed,
        not is_idle_time_lost as spares_dead_time
    from core_attempts as attempt left join core_losses using (attempt_id)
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
        attempt_id, verdict, is_assumed, spares_dead_time, end_ms,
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
        allocation_id as attempt_id, nested.verdict, nested.is_assumed, nested.spares_dead_time,
        lost_from_ms as start_ms, least(nested.end_ms, own.start_ms) as end_ms
    from nested left join own on own.attempt_id = allocation_id
    where nested.verdict is not null and not overlaps_another
),
diverging as (
    select
        coalesce(allocation_id, attempt_id) as key,
        coalesce(diverged_ms, start_ms + ((end_ms - start_ms)::double * (diverged_step - first_step)
            / nullif(last_step - first_step, 0))::bigint) as start_ms,
        end_ms
    from core_progress join judged using (attempt_id)
    where diverged_step is not null and attempt_id = logged_id
        and attempt_id not in (select attempt_id from nested where overlaps_another)
),
-- Lost work comes first, so a divergence ends where the next span of it begins.
all_spans as (
    from spans where end_ms > start_ms
    union all by name
    select
        key as attempt_id, ['interrupted', 'diverged'] as verdict, false as is_assumed,
        true as spares_dead_time, diverged.start_ms,
        least(diverged.end_ms, min(spans.start_ms)) as end_ms
    from (from join_spans(diverging, 0) where start_ms is not null) as diverged
    left join spans on attempt_id = key and spans.end_ms > greatest(spans.start_ms, diverged.start_ms)
    group by key, diverged.start_ms, diverged.end_ms
)
select attempt_id, start_ms, end_ms, verdict[1] as category, verdict[2] as reason, is_assumed,
    spares_dead_time
from all_spans
where end_ms > start_ms
