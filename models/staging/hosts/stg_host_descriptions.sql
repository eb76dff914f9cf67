-- Grain: one row per host that its agent or its cluster describes, with the latest description.
select
    names.host,
    -- Prefer the agent: it counts physical GPUs, while a cluster may count slices of them.
    arg_max(gpu_count, (origin = 'agent', valid_to, gpu_count)) filter (gpu_count > 0) as gpu_count,
    arg_max(gpu_model, (origin = 'agent', valid_to, gpu_model)) as gpu_model,
    arg_max(cluster, (valid_to, cluster)) as cluster,
    bool_or(origin in ('kubernetes', 'slurm')) as is_cluster_node,
    bool_or(origin in ('kubernetes', 'slurm_cloud') or resource_id is not null) as may_come_and_go
from host_records as record join stg_host_names as names on names.name = record.host
where is_observed
group by names.host
