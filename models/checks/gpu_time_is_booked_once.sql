-- The GPU time booked in a span must not exceed what the host's GPUs had.
with had as (select span_id, had_ms * 1000 as had_us, pieces from core_span_totals),
booked as (select span_id, sum(gpu_us) as booked_us from core_gpu_usage group by 1)
select span_id, had_us, booked_us
from booked left join had using (span_id)
where booked_us > coalesce(had_us * 1.0001 + 100 * pieces, 0)
