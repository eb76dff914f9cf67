-- Grain: one row per day, workload and GPU, with the facts about the whole run that verdicts need.
with doubtful as (
    select workload_id, gpu_id,
        bool_or(is_work) filter (signal = 'cool') as is_cool_work,
        bool_or(is_work) filter (signal = 'no_traffic') as is_no_traffic_work
    from core_workload_slices where signal in ('cool', 'no_traffic') group by all
)
select
    day, workload_id, gpu_id, is_in_sweep, is_job_mean, is_unused, is_slow, spare_share,
    is_cool_work, is_no_traffic_work,
    if(is_job_mean, mean_util_pct, null) as mean_util_pct,
    capped_length(length_ms) as length_ms
from core_daily_profiles
join core_gpu_profiles using (workload_id, gpu_id)
join core_workloads using (workload_id)
left join core_gpu_needs using (workload_id)
left join doubtful using (workload_id, gpu_id)
