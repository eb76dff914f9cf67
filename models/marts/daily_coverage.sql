with sampled as (
    select date_of(span.day) as day, host,
        sum(piece.end_ms - piece.start_ms) / hour_ms() as sampled_hours
    from core_pieces as piece join core_host_spans as span using (span_id)
    join core_hosts using (host_id)
    where signal is not null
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
from booked left join sampled using (day, host)
order by all
