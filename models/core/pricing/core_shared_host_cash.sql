-- Grain: one row per day and rented host that runs share: how much of its waste is cash.
-- A bill falls only by whole machines. So at each moment, the jobs of a cluster's like machines are
-- packed onto as few as would hold them.
with hosts as (
    select host_id, host, max(len(gpu_pool)) as host_gpus,
        {'cluster': if(is_scheduled, cluster, null), 'host': if(is_scheduled, null, host),
            'model': gpu_model, 'gpus': host_gpus} as shape
    from core_hosts join core_host_spans using (host_id)
    where is_rented and not has_one_tenant
    group by host_id, host, is_scheduled, cluster, gpu_model having host_gpus > 0
),
pooled as (select *, min(host_id) over (partition by shape) as pool from hosts),
-- A job's load is its part of a machine. Rounding that to halves, thirds and quarters finds what a
-- plain sum misses: three jobs of 5 GPUs need three 8-GPU machines, not two. These are Fekete and
-- Schepers' lower bounds for bin packing.
loads as (
    select pool, start_ms, end_ms, 0 as machines, 1 as jobs,
        least(units_per_gpu(), gpu_count * to_share_units(gpu_share) // host_gpus)::bigint as load,
        [if(load * parts % units_per_gpu() = 0, load,
            load * parts // units_per_gpu() * units_per_gpu() // (parts - 1))
            for parts in [2, 3, 4]] as rounded
    from core_gpu_requests join pooled using (host_id)
    union all
    select pool, start_ms, end_ms, 1, 0, 0, [0, 0, 0] from core_host_spans join pooled using (host_id)
),
changes as (
    select
        pool, at_ms, sum(sign * machines) as machines, sum(sign * jobs) as jobs,
        sum(sign * load) as load, sum(sign * rounded[1]) as in_halves,
        sum(sign * rounded[2]) as in_thirds, sum(sign * rounded[3]) as in_quarters
    from (select *, unnest([start_ms, end_ms]) as at_ms, unnest([1, -1]) as sign from loads)
    group by all
),
moments as (
    select pool, at_ms // day_ms() as day, lead(at_ms) over so_far - at_ms as length_ms,
        sum(columns(* exclude (pool, at_ms))) over so_far
    from changes
    window so_far as (partition by pool order by at_ms)
),
days as (
    select
        pool, day,
        sum(greatest(0, machines - needed) * length_ms) as spare_machine_ms,
        -- A job that frees its GPUs frees no machine while others keep the only one running.
        sum(if(needed > 1 or jobs = 1, load * length_ms, 0)) / nullif(sum(load * length_ms), 0)
            as held_share
    from (
        select *, ceil(greatest(load, in_halves, in_thirds, in_quarters) / units_per_gpu())::bigint
            as needed
        from moments where machines > 0
    )
    group by all
),
-- A machine with no job is not spare while it works, or while nothing is known of it.
unheld as (
    select pool, day, sum(if(is_waste(category), gpu_us, 0)) as free_us,
        sum(if(is_waste(category), 0, gpu_us)) as other_us
    from core_gpu_usage join core_host_spans using (span_id, day) join pooled using (host_id)
    where not is_held
    group by all
)
select
    host, day, coalesce(held_share, 1) as held_share,
    if(free_us > 0, clamp((spare_machine_ms * 1000 * host_gpus - other_us) / free_us, 0, 1), 1)
        as free_share
from days join pooled using (pool) left join unheld using (pool, day)
