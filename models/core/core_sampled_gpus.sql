-- Grain: one row per sampled GPU, day and spelling of its host's name.
-- near_idle_w is the power under which full utilisation means a hang; NULL where it is unknown.
select
    series.name,
    gpu_index::integer as gpu_index,
    epoch_ms(first_at) // day_ms() as day,
    host,
    coalesce(
        known.idle_power_w
            + (known.max_power_w - known.idle_power_w) * getvariable('hung_power_pct') / 100,
        -- For a model that the catalogue lacks, the GPU's own readings give the scale. They are
        -- rounded, so that a new extreme seldom makes old days be sliced again.
        round(greatest(
            1.5 * min(series.idle_power_w) over same_gpu,
            0.25 * max(peak_power_w) over same_gpu,
            -- Every card with this much memory is rated at 250 W or more.
            if(mem_total_mib >= 40000, 80, null)
        ), -1)
    )::double as near_idle_w
from stg_sample_series as series
join core_hosts using (host)
left join stg_gpu_names as known
    on known.spelling = coalesce(series.gpu_model, billed_gpu_model, gpu_spelling)
window same_gpu as (partition by host, gpu_index)
