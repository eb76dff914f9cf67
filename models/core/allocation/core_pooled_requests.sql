-- Grain: one row per cost-bearing attempt and host, with the number of GPUs in that host.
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
)
select
    request.*,
    ceil(coalesce(before.gpu_count, later.gpu_count, owned_gpus))::integer as host_gpus,
    coalesce(range(host_gpus)::integer[], sampled_gpus) as gpu_pool,
    host.host is null as has_no_host,
    launch_ms,
    origin in ('slurm', 'pbs') as is_exclusive,
    -- Slurm gives one count for all of a job's hosts. Jobstats tells how they were really spread.
    origin = 'slurm' and gpu_mean_util_pcts is null and count(*) over (partition by attempt_id) > 1
        as is_spread,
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
