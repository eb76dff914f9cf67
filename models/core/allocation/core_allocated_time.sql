-- Grain: one row per scheduler's allocation that ran in the month, with the GPU time that its
-- record gives it and the time that was booked to it.
-- is_contested: it met a GPU or a host that was overbooked, so it may have been given less.
with overbooked_gpus as (select distinct gpu_id, day from core_intervals where held_share > 1),
contested as (
    select workload_id as attempt_id from core_daily_assignments semi join overbooked_gpus using (gpu_id, day)
    union
    select attempt_id
    from core_pooled_requests as request left join placed_requests as placed using (request_id)
    where coalesce(placed.gpu_count, request.gpu_count) * gpu_share > host_gpus
        or placed.end_ms < request.end_ms or len(gpu_indices) <> request.gpu_count
),
recorded as (
    select attempt_id, max(cluster) as cluster, min(host) as host, sum(gpu_count * gpu_share * 1000 * overlap_ms(
        start_ms, end_ms,
        coalesce(getvariable('month_start_ms'), 0), coalesce(getvariable('month_end_ms'), never_ms())
    )) as recorded_us
    from stg_attempt_hosts anti join core_nested_runs using (attempt_id)
    where is_scheduler(origin)
    group by attempt_id
),
booked as (
    select attempt_id, sum(gpu_us) as booked_us
    from core_gpu_usage where is_in_month(day * day_ms()) group by attempt_id
)
select recorded.*, coalesce(booked_us, 0) as booked_us, attempt_id in (from contested) as is_contested
from recorded left join booked using (attempt_id)
where recorded_us > 0
