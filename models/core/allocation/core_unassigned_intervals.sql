-- Grain: one row per interval in which some or all of the GPU is assigned to no workload.
-- Runs: by host
-- The rest of a MIG card is known to be idle if each of its workloads has readings for its own
-- slice, and the card is no busier than the busiest of those slices.
with watched as (
    select gpu_id, start_ms, true as is_watched
    from core_assigned_intervals where has_mig_readings
    group by all
    having bool_and(is_mig) and max(busy_share) >= max(gpu_busy_share) - 0.05
)
select gpu_interval.* exclude (is_known_gpu), is_watched is not null as is_watched, state
from core_intervals as gpu_interval left join watched using (gpu_id, start_ms)
left join (select span_id, state from core_host_spans where state is not null) using (span_id)
where is_known_gpu and coalesce(held_share, 0) < 0.999
    and gpu_id // gpu_id_of(1, 0) not in (select host_id from core_borrowed_hosts)
