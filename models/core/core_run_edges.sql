-- Grain: one row per moment at which a sampled GPU may change hands. Slicing cuts there.
-- gpu_index is NULL where the record does not say which of the host's GPUs it is.
select distinct host, gpu_index, unnest([start_ms, end_ms]) as at_ms
from (select *, unnest(coalesce(gpu_indices, [null])) as gpu_index from core_attempt_hosts)
join core_hosts using (host_id)
where len(sampled_gpus) > 0
