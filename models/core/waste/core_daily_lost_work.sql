-- Grain: one row per span of lost work and day on which its allocation held a GPU.
select day, workload_id, lost.* exclude (attempt_id)
from core_lost_work as lost
join (select distinct workload_id, day from core_daily_assignments) on workload_id = attempt_id
where ms_in_day(start_ms, end_ms, day) > 0
