-- Grain: one row per host and unbroken span in which its cluster listed it as a node with GPUs.
with snapshots as (
    select {'host': names.host, 'resource_id': resource_id} as key,
        epoch_ms(coalesce(valid_from, valid_to)) as start_ms,
        epoch_ms(coalesce(valid_to, valid_from)) as end_ms
    from host_records as record join stg_host_names as names on names.name = record.host
    where origin in ('kubernetes', 'slurm') and start_ms is not null and coalesce(gpu_count, 1) > 0
)
-- Assume that a node listed by two polls up to a day apart was there in between.
select key.host, start_ms, end_ms from join_spans(snapshots, day_ms())
