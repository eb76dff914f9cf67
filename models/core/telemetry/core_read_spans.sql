-- Grain: one row per day, host and unbroken span of slices. Tails (the time after a series' last
-- sample) form spans of their own.
with edges as (
    select host, day, is_tail, at_ms, sum(step) as step
    from (
        select host, day, is_tail, unnest([start_ms, end_ms]) as at_ms, unnest([1, -1]) as step
        from core_readings where not is_mig_series(gpu_index)
    )
    group by all
    -- Most slices end where another begins, and those edges cancel out.
    having sum(step) <> 0
),
counted as (
    select *, sum(step) over by_time as open_slices
    from edges
    window by_time as (partition by host, day, is_tail order by at_ms)
    qualify open_slices in (0, step)
)
select host, day, is_tail, at_ms as start_ms, lead(at_ms) over by_time as end_ms
from counted
window by_time as (partition by host, day, is_tail order by at_ms)
qualify open_slices > 0
