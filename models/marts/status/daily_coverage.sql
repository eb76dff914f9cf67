-- Kept: for each month
-- Published: by month
with sampled as (
    select date_of(day) as day, host, sum(sampled_ms) / hour_ms() as sampled_hours
    from core_span_totals join core_host_spans using (span_id, day) join core_hosts using (host_id)
    group by all
),
booked as (
    select month, day, host, sum(gpu_us) / hour_us() as gpu_hours,
        coalesce(sum(gpu_us) filter (attempt_key is not null), 0) / hour_us() as run_gpu_hours
    from core_ledger
    group by all
    having sum(gpu_us) > 0
)
select booked.*, least(gpu_hours, coalesce(sampled_hours, 0)) as sampled_gpu_hours
from booked
left join sampled on sampled.day = booked.day and sampled.host is not distinct from booked.host
order by all
