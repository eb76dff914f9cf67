-- Grain: one row per cost-bearing attempt and host, with the GPUs that it could have held.
-- gpu_indices stays NULL where they have to be inferred. may_move: the samples may show that the
-- attempt's GPUs were spread over its hosts in another way.
with pooled as (
    select request.* replace (
        coalesce(placed.gpu_count, request.gpu_count) as gpu_count,
        coalesce(placed.end_ms, request.end_ms) as end_ms,
        if(placed.gpu_count <> request.gpu_count, null, gpu_indices) as gpu_indices
    ),
    coalesce(is_spread and request.gpu_share = 1
        and sum(request.gpu_count - len(gpu_pool)) over (partition by attempt_id) < 0, false)
        as may_move
    from core_pooled_requests as request left join placed_requests as placed using (request_id)
)
select
    request_id, attempt_id, host_id, end_ms, gpu_count, gpu_share, gpu_pool, used_gpus,
    are_gpus_inferred, may_move,
    if(
        has_one_tenant and start_ms - launch_ms <= getvariable('launch_ms')
            and coalesce(previous_end_ms <= launch_ms, true),
        launch_ms, start_ms
    ) as start_ms,
    case
        when has_one_tenant and len(gpu_pool) > 0 then gpu_pool
        when gpu_indices is not null then gpu_indices
        when has_no_host or has_one_tenant then range(gpu_count)::integer[]
        when gpu_share = 1 and (gpu_count = len(gpu_pool) and not may_move or gpu_count > host_gpus)
            then gpu_pool
    end as gpu_indices,
    -- A scheduler never overbooks, so if jobs need more GPUs than were sampled, some GPUs are not
    -- logged.
    host_gpus is null and (is_scheduler(origin) or gpu_count > len(gpu_pool)) as pool_may_grow
from pooled
