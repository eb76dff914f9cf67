-- Grain: one row per host on which a batch scheduler's jobs at some time hold more GPUs than it has.
with changes as (
    select host_id, at_ms, sum(change) as change, min(host_gpus) as host_gpus
    from (
        select host_id, host_gpus, unnest([start_ms, end_ms]) as at_ms,
            unnest([1, -1]) * gpu_count * gpu_share as change
        from core_pooled_requests where is_exclusive and host_gpus is not null
    )
    group by all
)
select distinct host_id from changes
qualify sum(change) over (partition by host_id order by at_ms) > host_gpus + 1e-6
