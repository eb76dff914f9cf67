-- Grain: one row per hold and day. A hold that ended shortly before a day is listed for it too,
-- since a reading from before that handover must not count after it.
-- end_ms goes no further than just past the day, so that a day's rows settle while a run goes on.
select
    day, workload_id, host_id, gpu_id, share, is_inferred, is_service, start_ms,
    least(hold.end_ms, (day + 1) * day_ms() + 1) as end_ms,
    workload_id in (select workload_id from core_assignment_readings where is_mig) as has_mig_readings
from (select *, unnest(days_of(start_ms, end_ms + 2 * hour_ms())) as day from core_gpu_assignments) as hold
join core_workloads using (workload_id)
