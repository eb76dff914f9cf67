-- Grain: one row per cost-bearing attempt and host, with the GPUs that it could have held.
-- gpu_indices stays NULL where they have to be inferred.
with billed as (
    select link.* exclude (host), host_id
    from core_period_hosts as link join core_hosts using (host)
),
first_samples as (
    select period_id, greatest(billed.start_ms, min(sampled.start_ms)) as first_sample_ms
    from billed
    join core_sampled_spans as sampled on sampled.host_id = billed.host_id
        and sampled.start_ms < billed.end_ms and billed.start_ms < sampled.end_ms
    where not was_running
    group by period_id, billed.start_ms
),
launches as (
    select host_id, case
        when billed_share >= 1 then start_ms
        when keeps_running and end_ms - start_ms <= hour_ms() then end_ms - machine_ms
        else first_sample_ms
    end as launch_ms
    from billed left join first_samples using (period_id)
    where not was_running and launch_ms is not null
),
pooled as (
    select
        request.*,
        ceil(coalesce(before.gpu_count, later.gpu_count, owned_gpus))::integer as host_gpus,
        coalesce(range(host_gpus)::integer[], sampled_gpus) as gpu_pool,
        host.host is null as has_no_host,
        launch_ms,
        lag(request.end_ms) over (partition by request.host_id order by request_id) as previous_end_ms
    from core_attempt_hosts as request
    join core_hosts as host using (host_id)
    left join core_owned_hosts using (host_id)
    asof left join billed as before
        on before.host_id = request.host_id
            and before.start_ms <= (request.start_ms + request.end_ms) // 2
    asof left join billed as later on later.host_id = request.host_id
        and later.end_ms > request.start_ms
    asof left join launches on launches.host_id = request.host_id and launch_ms <= request.start_ms
)
select
    request_id, attempt_id, host_id, end_ms, gpu_count, gpu_share, gpu_pool, used_gpus,
    are_gpus_inferred,
    if(
        has_one_tenant and start_ms - launch_ms <= getvariable('launch_ms')
            and coalesce(previous_end_ms <= launch_ms, true),
        launch_ms, start_ms
    ) as start_ms,
    case
        when has_one_tenant and len(gpu_pool) > 0 then gpu_pool
        when gpu_indices is not null then gpu_indices
        when has_no_host or has_one_tenant then range(gpu_count)::integer[]
        when gpu_share = 1 and (gpu_count = len(gpu_pool) or gpu_count > host_gpus) then gpu_pool
    end as gpu_indices,
    -- A scheduler never overbooks, so if jobs need more GPUs than were sampled, some GPUs are not
    -- logged.
    host_gpus is null and (is_scheduler(origin) or gpu_count > len(gpu_pool)) as pool_may_grow
from pooled
