-- Grain: one row per day, workload and GPU, with the facts about the whole run that verdicts need.
select
    day, workload_id, gpu_id, is_in_sweep, is_job_mean, is_unused,
    if(is_job_mean, mean_util_pct, null) as mean_util_pct,
    capped_length(length_ms) as length_ms
from core_daily_profiles
join core_gpu_profiles using (workload_id, gpu_id)
join core_workloads using (workload_id)
