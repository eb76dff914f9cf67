-- Grain: one row per host span, workload and verdict, in whole GPU-microseconds. Oversized GPUs and
-- overrides are applied later.
-- Promise: each GPU-second that the ledger knows of is here exactly once.
-- Runs: by host
-- Time assigned to no workload. On a partly assigned GPU, samples show that the free share was idle
-- only if the whole GPU was quiet.
with unassigned as (
    select
        day, span_id, power_w,
        round((end_ms - start_ms) * 1000 * (1 - coalesce(held_share, 0)))::bigint as gpu_us,
        signal is not null and held_share is null as is_sampled,
        coalesce(state, 'unallocated') as idle_reason,
        round(gpu_us * case
            when state in ('node_down', 'drained') then 1
            when is_sampled then quiet_share
            else (is_covered or is_watched or state is not null
                or signal is not distinct from 'quiet')::integer
        end)::bigint as idle_us
    from core_unassigned_intervals
    -- Drop unsampled slivers under a second: a logger reads a host's GPUs milliseconds apart.
    where is_sampled or is_covered or is_billed or state is not null or end_ms - start_ms >= 1000
),
assigned as (
    select *, round(gpu_us * verdict_share)::bigint as verdict_us from core_interval_verdicts
),
classified as (
    select day, span_id, power_w, workload_id, true as is_held, category, reason, is_estimated,
        verdict_us as gpu_us
    from assigned
    union all
    select day, span_id, power_w, workload_id, true, default_category, 'no_waste_found',
        is_default_estimated, round(gpu_us)::bigint - verdict_us
    from assigned
    union all
    select day, span_id, power_w, null, false, category_of(idle_reason), idle_reason, false, idle_us
    from unassigned
    union all
    select day, span_id, power_w, null, false, if(is_sampled, 'productive', 'unobserved'),
        if(is_sampled, 'untracked', 'no_telemetry'), false, gpu_us - idle_us
    from unassigned
)
select
    day, span_id, workload_id, if(workload_id > 0, workload_id, null) as attempt_id, is_held,
    category,
    reason, is_estimated, sum(gpu_us)::bigint as gpu_us,
    sum(gpu_us * power_w)::bigint as energy_uj,
    sum(if(power_w is null, null, gpu_us))::bigint as power_us
from classified
where gpu_us > 0
group by all
