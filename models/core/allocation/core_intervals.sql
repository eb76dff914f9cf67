-- Grain: one row per GPU and interval in which its price, workloads, signal and lost work are
-- constant.
-- held_share is the sum of its workloads' shares, and exceeds 1 where the GPU is overbooked.
-- Runs: by host
with readings as materialized (from core_slices),
gpus as (
    select day, host_id, gpu_id_of(host_id, unnest(gpu_pool)) as gpu_id
    from (select distinct day, host_id, gpu_pool from core_daily_spans)
    union select day, host_id, gpu_id from core_daily_assignments
    union select day, host_id, gpu_id from readings
),
-- Each cut carries the host span or slice that begins there, or -1 where one ends.
all_cuts as (
    select day, gpu_id, unnest([start_ms, end_ms]) as at_ms, unnest([span_id, -1]) as span_id
    from core_daily_spans join gpus using (day, host_id)
    union all by name
    select day, gpu_id, unnest([start_ms, end_ms]) as at_ms, unnest([start_ms, -1]) as slice_ms
    from readings
    union all by name
    select day, gpu_id, unnest([start_ms, end_ms]) as at_ms from core_assignment_readings
    union all by name
    select day, gpu_id, unnest([start_ms, end_ms]) as at_ms,
        unnest([1, -1]) * to_share_units(share) as share_change
    from core_daily_assignments
    union all by name
    select day, gpu_id, unnest([greatest(lost.start_ms, assignment.start_ms), lost.end_ms]) as at_ms
    from core_daily_assignments as assignment join core_daily_lost_work
        as lost using (day, workload_id)
    union all by name
    select day, gpu_id, unnest([phase.start_ms, phase.end_ms]) as at_ms
    from core_daily_assignments join core_run_phases as phase using (day, workload_id)
),
cuts as (
    select day, gpu_id, at_ms, max(span_id) as span_id, max(slice_ms) as slice_ms,
        sum(share_change)::bigint as share_change
    from all_cuts group by all
),
intervals as (
    select
        gpu_id, at_ms as start_ms,
        lead(at_ms) over by_time as end_ms,
        last_value(span_id ignore nulls) over by_time as span_id,
        last_value(slice_ms ignore nulls) over by_time as slice_ms,
        last_value(if(share_change is null, null, at_ms) ignore nulls) over by_time as handover_ms,
        nullif(sum(share_change) over by_time, 0) / units_per_gpu() as held_share
    from cuts
    window by_time as (partition by gpu_id, day order by at_ms rows unbounded preceding)
)
select
    span.day, gpu_interval.gpu_id, gpu_interval.start_ms, gpu_interval.end_ms, span_id, held_share,
    is_covered,
    is_billed,
    if(crosses_handover(read_at_ms, handover_ms), null, nullif(signal, 'blank')) as signal,
    busy_share, quiet_share, peak_5min_pct,
    if(crosses_handover(read_at_ms, handover_ms), null, peak_memory_mib) as peak_memory_mib,
    if(crosses_handover(read_at_ms, handover_ms), null, power_w) as power_w,
    coalesce(not is_tail and not crosses_handover(read_at_ms, handover_ms), false)
        or list_contains(gpu_pool, gpu_interval.gpu_id - gpu_id_of(span.host_id, 0)) as is_known_gpu
from intervals as gpu_interval
join core_daily_spans as span using (span_id)
left join readings as slice on slice.gpu_id = gpu_interval.gpu_id and slice.start_ms = slice_ms
