-- Grain: one row per host whose GPU count the rate card states.
select host_id, arg_min(gpu_count, position) as owned_gpus
from core_host_rates
where gpu_count is not null
group by host_id
