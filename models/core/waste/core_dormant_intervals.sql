-- Grain: one row per piece of a service that has long done nothing on any of its GPUs.
with work as (select workload_id as key, start_ms, end_ms from core_service_spans where gpu_id is null)
select day, piece.workload_id, gpu_id, piece.start_ms, true as is_dormant
from (from core_service_spans where gpu_id is not null) as piece
asof left join (from join_spans(work, 0)) as worked
    on worked.key = piece.workload_id and worked.start_ms < piece.end_ms
where coalesce(worked.end_ms <= piece.start_ms, true)
qualify sum(piece.end_ms - piece.start_ms)
    over (partition by piece.workload_id, gpu_id, worked.end_ms) >= getvariable('dormant_service_ms')
