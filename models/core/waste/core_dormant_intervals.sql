-- Grain: one row per interval of a service that has done no work on any of its GPUs for at least
-- `dormant_service_ms`.
with work as (select workload_id as key, start_ms, end_ms from core_service_spans where gpu_id is null)
select day, gpu_interval.workload_id, gpu_id, gpu_interval.start_ms, true as is_dormant
from (from core_service_spans where gpu_id is not null) as gpu_interval
asof left join (from join_spans(work, 0)) as worked
    on worked.key = gpu_interval.workload_id and worked.start_ms < gpu_interval.end_ms
where coalesce(worked.end_ms <= gpu_interval.start_ms, true)
qualify sum(gpu_interval.end_ms - gpu_interval.start_ms)
    over (partition by gpu_interval.workload_id, gpu_id, worked.end_ms)
        >= getvariable('dormant_service_ms')
