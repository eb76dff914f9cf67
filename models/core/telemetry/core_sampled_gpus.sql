-- Grain: one row per series to slice, day and spelling of its host's name. A series is a GPU, a MIG
-- slice, or a GPU of a run that recorded its own readings.
-- near_idle_w is the power under which full utilisation means a hang; NULL where it is unknown.
with series as (
    select series.*, coalesce(series.gpu_model, billed_gpu_model, gpu_spelling) as spelling
    from stg_sample_series as series join core_hosts using (host)
    union all by name
    select *, host as name, gpu_model as spelling
    from sample_series semi join stg_dated_records on sample_host = sample_series.host
),
scaled as (
    select
        series.name, gpu_index, mig_slice, host,
        epoch_ms(first_at) // day_ms() as day,
        coalesce(
            known.idle_power_w
                + (known.max_power_w - known.idle_power_w) * getvariable('hung_power_pct') / 100,
            -- For a model that the catalogue lacks, estimate it from the GPU's own readings.
            -- Rounded to 10 W, so that a new peak seldom causes old days to be sliced again.
            round(greatest(
                -- A reading of 0% between two batches has working power, and is no idle reading.
                if(min(series.idle_power_w) over same_gpu <= greatest(
                    0.5 * max(peak_power_w) over same_gpu,
                    least(100, 0.9 * max(peak_power_w) over same_gpu)
                ), 1.5 * min(series.idle_power_w) over same_gpu, null),
                0.25 * max(peak_power_w) over same_gpu,
                -- Every card with this much memory is rated at 250 W or more.
                if(mem_total_mib >= 40000, 80, null)
            ), -1)
        )::double as near_idle_w
    from series left join stg_gpu_names as known using (spelling)
    window same_gpu as (partition by host, gpu_index)
)
-- Hangs are not detected under MIG, since one small busy slice draws little of a card's power.
select name, gpu_index::integer as gpu_index, day, host,
    if(count(mig_slice) = 0, max(near_idle_w), null) as near_idle_w
from scaled group by name, gpu_index, day, host
union all
select name, mig_series_index(gpu_index, mig_slice) as series_index, day, host, null
from scaled where series_index is not null
