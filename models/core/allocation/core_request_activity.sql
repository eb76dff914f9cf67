-- Grain: one row per day, unassigned GPU request and sampled GPU of its host, with the GPU's
-- activity level times milliseconds before, during and after the request.
-- Runs: by host
with nearby as (
    select
        day, request_id, gpu_index,
        -- In whole thousandths, so that sums do not depend on their order.
        round(1000 * (busy_share + 1 - quiet_share + least(1, memory_mib / 2048)))::bigint as level,
        overlap_ms(slice.start_ms, slice.end_ms, request.start_ms, request.end_ms) as during_ms,
        overlap_ms(slice.start_ms, slice.end_ms, earliest_ms, request.start_ms) as before_ms,
        overlap_ms(slice.start_ms, slice.end_ms, request.end_ms, latest_ms) as after_ms,
        overlap_ms(slice.start_ms, slice.end_ms, request.start_ms, opening_end_ms) as first_ms,
        overlap_ms(slice.start_ms, slice.end_ms, closing_start_ms, request.end_ms) as last_ms,
        -- The slices right next to the start and end reveal even a one-minute pause between two
        -- jobs.
        if(slice.end_ms = request.start_ms, level, null) as level_just_before,
        if(slice.start_ms = request.end_ms, level, null) as level_just_after
    from core_unassigned_requests as request join core_slices as slice using (host_id, day)
    where slice.start_ms < latest_ms and earliest_ms < slice.end_ms
        and signal <> 'blank' and read_at_ms is null
)
select
    day, request_id, gpu_index,
    sum(columns('_ms$'))::bigint,
    sum(level * columns('(.*)_ms$'))::bigint as "\1_work",
    min(columns('^level_just_'))
from nearby group by day, request_id, gpu_index
