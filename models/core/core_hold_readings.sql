-- Grain: one row per hold and slice of readings that are its alone: those of its MIG slice, which
-- take the place of the GPU's, or those that a run brought along, which fill in for the GPU's.
-- Promise: the rows of one holder and GPU never overlap.
-- Empty without: core_holds or core_readings
with own_series as (
    select
        coalesce(allocation_id, attempt_id) as holder_id, attempt_id, host, sample_host, start_ms,
        end_ms, coalesce(gpu_indices, range(gpu_count)::integer[]) as gpu_indices
    from stg_attempt_hosts left join core_nested_runs using (attempt_id)
    where sample_host is not null
),
-- Runs that overlap inside one allocation are taken to be on different GPUs of it.
placed as (
    select run.holder_id, run.host, run.sample_host, run.start_ms, run.end_ms, run.gpu_indices,
        coalesce(sum(len(earlier.gpu_indices)), 0) as gpus_taken
    from own_series as run
    left join own_series as earlier on earlier.holder_id = run.holder_id
        and coalesce(earlier.host = run.host, true)
        and (earlier.start_ms, earlier.attempt_id) < (run.start_ms, run.attempt_id)
        and earlier.end_ms > run.start_ms + clock_skew_ms()
    group by all
),
held_gpus as (
    select holder_id, host, list(gpu_id order by gpu_id) as gpu_ids
    from core_holds join core_hosts using (host_id) semi join own_series using (holder_id)
    group by all
),
homes as (
    select placed.*, gpu_ids
    from placed join held_gpus using (holder_id)
    qualify row_number() over (partition by holder_id, sample_host, start_ms
        order by held_gpus.host is distinct from placed.host, held_gpus.host) = 1
),
lanes as (
    select
        holder_id, sample_host as host, start_ms, end_ms, false as is_mig,
        unnest(gpu_indices) as gpu_index,
        unnest([gpu_ids[(gpus_taken::bigint + place) % len(gpu_ids) + 1]
            for place in range(len(gpu_indices))]) as gpu_id
    from homes
    union all
    select holder_id, host, start_ms, end_ms, true, lane_of(hold.gpu_index, mig_slice), gpu_id
    from core_holds as hold join core_hosts as machine using (host_id)
    join (select attempt_id as holder_id, * from core_used_gpus) using (holder_id, host, gpu_index)
    where mig_slice is not null
),
matched as (
    select
        holder_id, gpu_id, is_mig,
        greatest(lane.start_ms, reading.start_ms) as start_ms,
        least(lane.end_ms, reading.end_ms) as end_ms,
        nullif(signal, 'blank') as signal,
        busy_share, quiet_share, peak_5min_pct, peak_memory_mib
    from (select *, unnest(days_of(start_ms, end_ms)) as day from lanes) as lane
    join core_readings as reading on reading.host = lane.host and reading.gpu_index = lane.gpu_index
        and reading.start_ms // day_ms() = day
        and reading.start_ms < lane.end_ms and lane.start_ms < reading.end_ms
    where coalesce(read_at_ms >= lane.start_ms, true)
    qualify is_mig = max(is_mig) over (partition by holder_id, gpu_id)
),
clipped as (
    select * replace (greatest(start_ms, max(end_ms) over (
        partition by holder_id, gpu_id order by start_ms, busy_share desc, matched
        rows between unbounded preceding and 1 preceding
    )) as start_ms)
    from matched
)
from clipped where end_ms > start_ms
