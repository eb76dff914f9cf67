-- Grain: one row per host whose samples fit its runs far better when shifted by whole half-hours.
-- Kept: for each month
with suspects as (
    select host_id
    from core_classified_usage join core_host_spans using (span_id)
    group by host_id
    having sum(gpu_us) filter (reason = 'untracked')
            >= greatest(hour_us() / 2, 0.02 * sum(gpu_us) filter (is_held))
        and count(distinct attempt_id) > 1
),
-- One GPU of each host, and its first forty spans of work, are enough to tell.
busiest as (
    select arg_max(gpu_id, (held_ms, gpu_id)) as gpu_id
    from (
        select host_id, gpu_id, sum(end_ms - start_ms) as held_ms
        from core_gpu_assignments semi join suspects using (host_id) group by all
    )
    group by host_id
),
slices as (
    select gpu_id as key, start_ms, end_ms from core_slices semi join busiest using (gpu_id)
    where signal not in ('quiet', 'blank') and is_in_month(start_ms)
),
work as (
    select key // gpu_id_of(1, 0) as host_id, key, start_ms, end_ms from join_spans(slices, 0)
    qualify row_number() over (partition by key order by start_ms) <= 40
),
assignments as (
    select gpu_id as key, start_ms, end_ms from core_gpu_assignments semi join busiest using (gpu_id)
),
near as (
    select host_id, work.start_ms, work.end_ms, held.start_ms as held_ms, held.end_ms as freed_ms
    from work join (from join_spans(assignments, 0)) as held using (key)
    where held.start_ms < work.end_ms + 14 * hour_ms() and work.start_ms < held.end_ms + 14 * hour_ms()
),
fits as (
    select
        host_id, half_hours,
        any_value(work_ms) - sum(overlap_ms(start_ms - half_hours * hour_ms() // 2,
            end_ms - half_hours * hour_ms() // 2, held_ms, freed_ms)) as stray_ms
    from near
    join (select host_id, sum(end_ms - start_ms) as work_ms from work group by all) using (host_id)
    cross join (select unnest(range(-28, 29)) as half_hours)
    group by host_id, half_hours
),
best as (
    select host_id, arg_min(half_hours, (stray_ms, abs(half_hours), half_hours)) / 2 as hours
    from fits group by host_id
    having 4 * min(stray_ms) < any_value(stray_ms) filter (half_hours = 0)
)
select
    'time_zone' as kind, host as subject,
    concat('Its samples fit its runs far better when moved ', format('{:g}', abs(hours)), ' h ',
        if(hours > 0, 'earlier', 'later'), ', so one of them is probably in another time zone, and ',
        'its idle time is not to be trusted. Load the files that have local times again, with ',
        '`gpuledger ingest --timezone ZONE`.') as message,
    true as is_warning
from best join core_hosts using (host_id)
