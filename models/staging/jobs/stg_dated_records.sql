-- Grain: one row per record of an attempt that used GPUs, with its end and its order of loading.
-- Runs: as a view
select
    record.*,
    ingest_number,
    -- An attempt with no recorded end ends where it was last observed, never at the current time.
    coalesce(epoch_ms(ended_at), greatest(
        epoch_ms(record.started_at),
        epoch_ms(last_checkpoint_at),
        -- Slurm did list it as running, and its reader cuts such a job off likewise.
        coalesce(observed_ms, if(origin = 'slurm', epoch_ms(record.started_at) + longest_unseen_ms(), 0))
    )) as last_seen_ms
from stg_attempt_records as record
join (select source_id, ingest_number from sources) using (source_id)
left join stg_open_ends as open_end
    on open_end.source_id = record.source_id and open_end.host is not distinct from record.host
    and open_end.started_at = record.started_at
-- Keep a tracker run with no GPU metrics, since it describes the job that it ran inside. Keep a
-- command that `gpuledger run` recorded even if it used no GPU.
where gpu_count > 0 or gpu_count is null and inside_id is not null or origin = 'run'
