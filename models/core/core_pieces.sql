-- Grain: one row per GPU and span in which its price, holders, signal and lost work are constant.
with gpus as (
    select host_id, unnest(gpu_pool) as gpu_index
    from (select distinct host_id, gpu_pool from core_host_spans)
    union select host_id, gpu_index from core_holds
    union select host_id, unnest(sampled_gpus) from core_hosts
),
all_cuts as (
    select gpu_id_of(host_id, gpu_index) as gpu_id, unnest([start_ms, end_ms]) as at_ms,
        false as is_handover
    from core_host_spans join gpus using (host_id)
    union all select gpu_id, unnest([start_ms, end_ms]), false from core_slices
    union all select gpu_id, unnest([start_ms, end_ms]), false from core_hold_readings
    union all select gpu_id, unnest([start_ms, end_ms]), true from core_holds
    union all
    select gpu_id, unnest([greatest(lost.start_ms, hold.start_ms), lost.end_ms]), false
    from core_holds as hold join core_lost_work as lost on attempt_id = holder_id
),
cuts as (select gpu_id, at_ms, bool_or(is_handover) as is_handover from all_cuts group by all),
pieces as (
    select
        gpu_id,
        gpu_id // gpu_id_of(1, 0) as host_id,
        at_ms as start_ms,
        lead(at_ms) over by_time as end_ms,
        last_value(if(is_handover, at_ms, null) ignore nulls) over by_time as handover_ms
    from cuts
    window by_time as (partition by gpu_id order by at_ms)
),
sampled as (
    select
        pieces.*, signal, busy_share, quiet_share, peak_5min_pct, peak_memory_mib, is_tail,
        -- A sample never crosses the edge of a run on its own GPU.
        coalesce(slice.end_ms > pieces.start_ms
            and coalesce(read_at_ms >= handover_ms, true), false)
            as is_sampled
    from pieces
    asof left join core_slices as slice on slice.gpu_id = pieces.gpu_id
        and slice.start_ms <= pieces.start_ms
)
select
    gpu_id, sampled.start_ms, sampled.end_ms, span_id, day, is_covered,
    period_id is not null as is_billed,
    if(is_sampled, nullif(signal, 'blank'), null) as signal,
    busy_share, quiet_share, peak_5min_pct,
    if(is_sampled, peak_memory_mib, null) as peak_memory_mib,
    list_contains(gpu_pool, gpu_id - gpu_id_of(span.host_id, 0)) or is_sampled and not is_tail
        as is_known_gpu
from sampled
asof join core_host_spans as span on span.host_id = sampled.host_id
    and span.start_ms <= sampled.start_ms
where sampled.start_ms < span.end_ms
