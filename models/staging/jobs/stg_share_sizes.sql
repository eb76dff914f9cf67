-- Grain: one row per Slurm node, resource that stands for part of a GPU, and span with one size.
with listings as (
    select host_key, share_resource, seen_ms, max(units / gpu_count) as units_per_gpu
    from (
        select short_name(host) as host_key, coalesce(epoch_ms(valid_from), 0) as seen_ms, gpu_count,
            unnest(['shard', 'mps']) as share_resource, unnest([shard_count, mps_count]) as units
        from host_records
        where gpu_count > 0 and coalesce(shard_count, mps_count) is not null
    )
    where units > 0
    group by all
)
select
    host_key, share_resource, units_per_gpu,
    if(lag(seen_ms) over by_time is null, 0, seen_ms) as from_ms,
    coalesce(lead(seen_ms) over by_time, never_ms()) as to_ms
from listings
window by_time as (partition by host_key, share_resource order by seen_ms)
