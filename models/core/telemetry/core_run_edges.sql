-- Grain: one row per moment at which a sampled GPU may change hands. Slicing cuts there.
-- gpu_index is NULL where it may be any of the host's GPUs or MIG slices.
with partitioned as (select distinct host from stg_sample_series where mig_slice is not null),
requests as (
    select host, start_ms, end_ms,
        unnest(if(gpu_indices is null or host in (from partitioned), [null], gpu_indices))
            as gpu_index
    from core_attempt_hosts join core_hosts using (host_id)
    where len(sampled_gpus) > 0
    union all
    select sample_host, start_ms, end_ms, null from stg_attempt_hosts where sample_host is not null
)
select distinct host, gpu_index, unnest([start_ms, end_ms]) as at_ms from requests
