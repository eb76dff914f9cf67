-- Grain: one row per attempt that bears cost, or stretch of work.
select attempt_id as workload_id, end_ms - start_ms as length_ms, kind = 'inference' as is_service,
    sweep is not null as is_in_sweep
from core_attempts where allocation_id is null
union all
select distinct workload_id, end_ms - start_ms, is_endpoint, false
from core_gpu_assignments join core_hosts using (host_id) where workload_id < 0
