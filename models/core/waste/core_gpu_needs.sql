-- Grain: one row per workload whose working GPUs' peak memory and utilisation, with the margin,
-- would have fitted on fewer of them.
with cards as (
    select host_id, coalesce(max(mem_total_mib), max(usable_mib)) as card_mib
    from core_hosts
    left join (select host, min(mem_total_mib) as mem_total_mib from stg_sample_series
        where mig_slice is null group by host) using (host)
    left join (select distinct gpu_model, usable_mib from gpu_swaps) using (gpu_model)
    group by host_id
),
summed as (
    select
        workload_id, count(*) as used_gpus, sum(peak_memory_mib) as summed_peak_mib,
        sum(round(working_util_pct, 2)::decimal(9, 2))::double as summed_util_pct,
        ceil((1 + getvariable('memory_margin_pct') / 100)
            * greatest(summed_peak_mib / min(card_mib), summed_util_pct / 100) - 1e-9)::integer
            as needed_gpus
    from core_gpu_profiles join cards using (host_id)
    where not is_unused
    group by workload_id
    having count(*) > 1 and bool_and(coalesce(share = 1 and peak_memory_mib > 0 and card_mib > 0
        and 2 * observed_ms >= held_ms and working_util_pct >= getvariable('idle_util_pct'), false))
)
select summed.*, 1 - needed_gpus / used_gpus as spare_share
from summed join core_workloads using (workload_id)
where needed_gpus < used_gpus and length_ms >= getvariable('unused_gpu_ms')
    and summed_util_pct / used_gpus < getvariable('too_many_gpus_util_pct')
    and workload_id not in (select attempt_id from core_attempts where outcome = 'gpu_oom')
