-- Grain: one row per day, host and attempt: the parts of its GPU time whose verdict turns on how
-- long an idle streak must be.
select
    day, host, if(holder_id > 0, holder_id, null) as attempt_id,
    sum(gpu_us::bigint) filter (reason = 'held_idle' and streak_ms < 2 * getvariable('idle_ms'))
        / sum(gpu_us::bigint) filter (reason = 'held_idle') as brief_idle_share,
    sum((gpu_us * quiet_share)::bigint) filter (reason is null and not keeps_headroom)
        / nullif(sum((gpu_us * (1 - verdict_share))::bigint), 0) as pause_share
from core_held_verdicts join core_host_spans using (span_id) join core_hosts using (host_id)
group by all
