-- Grain: one row per attempt that bears cost, or stretch of work.
select attempt_id as holder_id, end_ms - start_ms as length_ms, kind = 'inference' as is_service,
    sweep is not null as is_in_sweep
from core_attempts where allocation_id is null
union all
select distinct holder_id, end_ms - start_ms, false, false from core_holds where holder_id < 0
