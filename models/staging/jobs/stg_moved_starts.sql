-- Grain: one row per Slurm job and start that a later export has replaced.
-- A job is listed as running while its node boots, and starts again once the node is up. A requeued
-- job differs from that in getting a new submit time.
select distinct booting.run_id, booting.host, booting.started_at
from attempt_records as later
join (from attempt_records where origin = 'slurm' and outcome = 'running') as booting
    using (origin, run_id, host, submitted_at)
where later.started_at > booting.started_at and later.source_id <> booting.source_id
