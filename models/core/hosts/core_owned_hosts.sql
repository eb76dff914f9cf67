-- Grain: one row per host whose GPU count is known without a bill: from the rate card, else its
-- cloud's inventory, its agent or its cluster.
with stated as (
    select host_id, arg_min(gpu_count, position) as stated_gpus
    from core_host_rates
    group by host_id
),
polled as (
    select host, ceil(arg_max(gpu_count, start_ms))::integer as polled_gpus
    from core_polled_spans
    group by host
)
select host_id, coalesce(stated_gpus, polled_gpus, described.gpu_count) as owned_gpus
from core_hosts
left join stated using (host_id)
left join polled using (host)
left join stg_host_descriptions as described using (host)
where owned_gpus is not null
