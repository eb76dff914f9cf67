-- Grain: that of the stored `attempt_records`, with Slurm's shards and MPS as shares of a card.
-- gpu_share is NULL where that share is unknown.
-- Runs: as a view
with measured as (
    select
        record.*, account_path,
        share_units / coalesce(units_per_gpu, if(record.share_resource = 'mps' and share_units <= 100,
            100, null)) as shared_gpus,
        record.share_resource is not null and units_per_gpu is null as is_unread
    from attempt_records as record
    anti join stg_moved_starts as moved on outcome = 'running' and moved.run_id = record.run_id
        and moved.host = record.host and moved.started_at = record.started_at
    left join stg_share_sizes as size on size.share_resource = record.share_resource
        and size.host_key = if(record.share_resource is null, null, short_name(record.host))
        and epoch_ms(record.started_at) between size.from_ms and size.to_ms - 1
    left join stg_account_paths as tree on tree.team = record.team and origin = 'slurm'
        and tree.cluster is not distinct from record.cluster
        and epoch_ms(record.started_at) between tree.from_ms and tree.to_ms - 1
)
select * exclude (shared_gpus, share_units) replace (
    if(share_resource is null, gpu_count, coalesce(ceil(shared_gpus), 1)::integer) as gpu_count,
    if(share_resource is null, gpu_share, shared_gpus / ceil(shared_gpus)) as gpu_share
)
from measured
