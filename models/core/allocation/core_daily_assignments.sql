-- Grain: one row per GPU assignment and day. An assignment that ended shortly before a day is
-- listed for that day too, so that its last sample is not counted after the GPU was released.
select
    day, workload_id, host_id, gpu_id, share, is_inferred, is_service, start_ms, end_ms,
    workload_id in (select workload_id from core_assignment_readings where is_mig) as has_mig_readings
from (select *, unnest(days_of(start_ms,
    end_ms + 2 * hour_ms())) as day from core_gpu_assignments) as assignment
join core_workloads using (workload_id)
