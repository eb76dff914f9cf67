-- Grain: one row per attempt, host and source that mentions them.
-- Runs: as a view
-- Readings under a pod's host name are the run's own, and show no further machine.
select * replace (coalesce(sample_host, if(host in (from stg_pod_hostnames), host, null)) as sample_host)
from stg_job_records
union all by name from stg_pod_attempts
union all by name from stg_seen_allocations
union all by name from stg_seen_processes
