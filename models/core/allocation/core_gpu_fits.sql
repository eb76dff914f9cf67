-- Grain: one row per unassigned GPU request (one that gives only a count) and sampled GPU of its
-- host.
-- `activity` is how busy the GPU was during the request. `contrast` is how far its activity rose at
-- the request's start and fell at its end, which tells a job's own GPU from a neighbour's.
with levels as (
    select
        request_id, gpu_index,
        sum(during_work) / nullif(sum(during_ms), 0) as during,
        sum(first_work) / nullif(sum(first_ms), 0) as at_first,
        sum(last_work) / nullif(sum(last_ms), 0) as at_last,
        least(sum(before_work) / nullif(sum(before_ms), 0), min(level_just_before)) as earlier,
        least(sum(after_work) / nullif(sum(after_ms), 0), min(level_just_after)) as later
    from core_request_activity group by all
)
select
    request_id, gpu_index,
    during / 1000 as activity,
    (greatest(0, at_first - earlier) + greatest(0, at_last - later)) / 1000 as contrast
from levels
where during is not null
