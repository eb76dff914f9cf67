-- Grain: one row per day, host and attempt, with the shares of its GPU time whose verdict depends
-- on how long an idle streak must be.
-- Runs: by host
select
    day, gpu_id // gpu_id_of(1, 0) as host_id, if(workload_id > 0, workload_id, null) as attempt_id,
    sum(gpu_us::bigint) filter (reason = 'held_idle' and streak_ms < 2 * getvariable('idle_ms'))
        / sum(gpu_us::bigint) filter (reason = 'held_idle') as brief_idle_share,
    sum((gpu_us * quiet_share)::bigint) filter (reason is null and not keeps_headroom)
        / nullif(sum((gpu_us * (1 - verdict_share))::bigint), 0) as pause_share
from core_interval_verdicts
group by day, host_id, attempt_id
