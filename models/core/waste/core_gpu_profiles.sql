-- Grain: one row per workload and GPU: how much the GPU was used while assigned.
-- On a host where the workload has no samples, the means in the job's own record are used.
with sampled as (
    select
        workload_id, gpu_id,
        sum(columns('^(held|sampled)_ms$'))::bigint,
        sum(busy_ppm_ms) / sum(sampled_ms) / 1e4 as sampled_mean_pct,
        sum(sampled_ms) - coalesce(sum(quiet_ms), 0) as active_ms,
        active_ms - coalesce(sum(low_ms), 0) as fast_ms,
        -- Where work comes in bursts, the idle streaks between them belong in its mean.
        sum(busy_ppm_ms) / 1e4
            / nullif(if(5 * sum(pause_ms) >= active_ms, sum(sampled_ms), active_ms), 0) as active_mean_pct,
        -- A run that is fast for a tenth of its time needs GPUs for that phase.
        if(10 * fast_ms >= active_ms,
            (sum(busy_ppm_ms) - coalesce(sum(low_ppm_ms), 0)) / nullif(fast_ms, 0),
            sum(busy_ppm_ms) / active_ms) / 1e4 as sampled_working_pct,
        max(peak_5min_pct) as peak_5min_pct,
        max(peak_memory_mib) as sampled_peak_mib
    from core_daily_profiles group by workload_id, gpu_id
),
summarised as (
    select
        sampled.*, assignment.host_id, gpu_index, share, length_ms, peak_gpu_mem_mib,
        if(len(gpu_mean_util_pcts) = count(*) over on_host,
            gpu_mean_util_pcts[row_number() over (on_host order by gpu_id)], null) as own_mean_pct,
        coalesce(own_mean_pct, request.mean_util_pct, list_avg(gpu_mean_util_pcts)) as job_mean_pct,
        max(sampled_ms) over on_host = 0 as lacks_samples
    from sampled
    join core_gpu_assignments as assignment using (workload_id, gpu_id)
    join core_workloads using (workload_id)
    left join core_attempt_hosts as request on attempt_id = workload_id
        and request.host_id = assignment.host_id
    window on_host as (partition by workload_id, assignment.host_id)
),
measured as (
    select
        *,
        lacks_samples and job_mean_pct is not null as is_job_mean,
        coalesce(peak_5min_pct, if(is_job_mean, own_mean_pct, null)) >= getvariable('idle_util_pct')
            as does_work
    from summarised
)
select
    workload_id, gpu_id, host_id, gpu_index, share, held_ms, is_job_mean, peak_5min_pct,
    -- With sparse readings a 15-minute mean is noisy, and that of the whole run on all its GPUs is surer.
    active_ms >= getvariable('stalled_ms') and active_mean_pct < getvariable('stalled_util_pct')
        and avg(round(active_mean_pct * 100)::bigint) filter (does_work) over (partition by workload_id)
            / 100 < 2 / 3 * getvariable('stalled_util_pct') as is_slow,
    if(is_job_mean, held_ms, sampled_ms) as observed_ms,
    if(is_job_mean, job_mean_pct, sampled_mean_pct) as mean_util_pct,
    if(is_job_mean, coalesce(own_mean_pct, job_mean_pct), sampled_working_pct) as working_util_pct,
    coalesce(sampled_peak_mib, peak_gpu_mem_mib)::double as peak_memory_mib,
    coalesce(not does_work and bool_or(does_work) over (partition by workload_id)
        and length_ms >= getvariable('unused_gpu_ms'), false) as is_unused
from measured
