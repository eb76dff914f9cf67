-- Grain: that of `core_classified_usage`, with the share that a smaller GPU would have saved moved
-- to its own verdict.
-- Promise: each GPU-second that the ledger knows of is here exactly once.
with moved as (
    select usage.*, is_service, is_job_mean, saved_share
    from core_classified_usage as usage join core_oversized using (workload_id)
    where reason = 'no_waste_found' and saved_share > 0
),
adjusted as (
    from core_classified_usage
    union all by name
    select * exclude (is_service, is_job_mean, saved_share) replace (
        -round(gpu_us * saved_share)::bigint as gpu_us,
        -round(energy_uj * saved_share)::bigint as energy_uj,
        -round(power_us * saved_share)::bigint as power_us
    )
    from moved
    union all by name
    select * exclude (is_service, is_job_mean, saved_share) replace (
        if(is_service, 'headroom', 'over_provisioning') as category,
        if(is_job_mean, 'low_job_mean', 'oversized_gpu') as reason,
        true as is_estimated,
        round(gpu_us * saved_share)::bigint as gpu_us,
        round(energy_uj * saved_share)::bigint as energy_uj,
        round(power_us * saved_share)::bigint as power_us
    )
    from moved
)
select * exclude (gpu_us, energy_uj, power_us), sum(columns('^(gpu_us|energy_uj|power_us)$'))::bigint
from adjusted
group by all
having sum(gpu_us) > 0
