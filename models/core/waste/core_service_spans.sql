-- Grain: one row per day and unbroken span in which a service worked on any GPU (gpu_id is NULL),
-- and one per interval in which one of its GPUs did nothing.
-- Runs: by host
with intervals as (from core_assigned_intervals where is_service and signal is not null),
work as (
    select {'workload_id': workload_id, 'day': day} as key, start_ms, end_ms
    from intervals where quiet_share < 1
)
select day, workload_id, gpu_id, start_ms, end_ms from intervals where quiet_share >= 1
union all
select key.day, key.workload_id, null, start_ms, end_ms from join_spans(work, 0)
