-- Grain: one row per report of a job that held GPUs in a way that could not be read.
-- request is NULL for a job that began before its scheduler counted GPUs.
with reports as (
    select cluster, host, run_id, request, started_at, ended_at from unread_requests
    union all
    select cluster, host, run_id, 'gres/' || share_resource, started_at,
        coalesce(ended_at, epoch_ms(never_ms()))
    from stg_job_records where is_unread
)
select
    cluster, names.host, run_id, request, epoch_ms(started_at) as start_ms,
    -- A job that was seen running may have been seen to end since.
    coalesce(max(epoch_ms(ended_at)) filter (epoch_ms(ended_at) < never_ms()), never_ms()) as end_ms
from reports join stg_host_names as names on names.name = reports.host
group by all
