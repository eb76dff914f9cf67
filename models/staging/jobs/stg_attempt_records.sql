-- Grain: one row per attempt, host and source that mentions them.
-- Runs: as a view
from stg_job_records
union all by name from stg_pod_attempts
union all by name from stg_seen_allocations
union all by name from stg_seen_processes
