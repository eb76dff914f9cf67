-- Grain: one row per host span: how much GPU time it has, and how much of that was sampled.
-- Runs: by host
with covered as (
    select span_id, sum(round((end_ms - start_ms) * share)::bigint) as added_ms
    from core_assigned_intervals where adds_coverage group by span_id
),
totals as (
    select day, span_id, count(*) as pieces, sum(end_ms - start_ms)::bigint as had_ms,
        sum(if(signal is null, 0, end_ms - start_ms)) as sampled_ms
    from core_intervals group by all
)
select totals.* replace ((sampled_ms + coalesce(added_ms, 0))::bigint as sampled_ms)
from totals left join covered using (span_id)
