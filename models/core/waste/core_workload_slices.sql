-- Grain: one row per workload, GPU and slice, with whether it shows work. Only for workloads that
-- did not complete or are interactive, and for GPUs whose signal needs the run's own power.
-- Runs: by host
with unfinished as (
    select attempt_id from core_attempts
    where outcome not in ('completed', 'running') or kind = 'interactive'
),
doubtful as (select distinct gpu_id from core_slices where signal in ('cool', 'no_traffic')),
assignments as (
    from core_daily_assignments where workload_id in (from unfinished) or gpu_id in (from doubtful)
),
slices as (
    select
        workload_id, gpu_id, signal, busy_share, power_w, has_traffic,
        greatest(slice.start_ms, assignment.start_ms) as start_ms,
        least(slice.end_ms, assignment.end_ms) as end_ms
    from core_slices as slice join assignments as assignment using (gpu_id, day)
    where slice.start_ms < assignment.end_ms and assignment.start_ms < slice.end_ms
        and signal <> 'blank' and not crosses_handover(read_at_ms, assignment.start_ms)
    union all by name
    select workload_id, gpu_id, signal, busy_share, power_w, has_traffic, start_ms, end_ms
    from core_assignment_readings where signal is not null
),
levels as (
    select
        workload_id, gpu_id,
        mean_power_w(signal = 'busy', power_w, end_ms - start_ms) as working_w,
        mean_power_w(signal = 'cool', power_w, end_ms - start_ms) as cool_w,
        mean_power_w(signal = 'no_traffic', power_w, end_ms - start_ms) as no_traffic_w,
        bool_or(has_traffic) as ever_has_traffic
    from slices group by all
),
-- Real GPUs work at 65% of their limit or more, and wait at 35% or less.
cards as (
    select host_id, 0.65 * max_power_w as hard_work_w
    from core_hosts join stg_gpu_names on spelling = gpu_spelling
)
select
    slices.*,
    coalesce(has_traffic or power_w >= hard_work_w, false) as is_hard_at_work,
    case signal
        when 'quiet' then false
        when 'spinning' then false
        when 'cool' then not coalesce(
            100 * cool_w <= getvariable('hung_working_power_pct') * working_w, false)
        -- Some cards always read 0, and some kernels work within the cache.
        when 'no_traffic' then not ever_has_traffic and coalesce(no_traffic_w >= hard_work_w, false)
        else true
    end as is_work
from slices join levels using (workload_id, gpu_id)
left join cards on cards.host_id = gpu_id // gpu_id_of(1, 0)
