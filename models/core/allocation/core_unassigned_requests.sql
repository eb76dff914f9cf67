-- Grain: one row per GPU request that gives only a count, and sampled day that it touches.
with requests as (
    select
        request_id, host_id, start_ms, end_ms,
        start_ms - 5 * minute_ms() as earliest_ms,
        least(end_ms, start_ms + 15 * minute_ms()) as opening_end_ms,
        greatest(start_ms, end_ms - 15 * minute_ms()) as closing_start_ms,
        end_ms + 5 * minute_ms() as latest_ms
    from core_gpu_requests
    where gpu_indices is null
)
from (select *, unnest(days_of(earliest_ms, latest_ms)) as day from requests)
semi join core_sampled_hosts using (host_id, day)
