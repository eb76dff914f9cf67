-- Grain: one row per slice of a whole GPU's sampled time.
select host_id, gpu_id_of(host_id, gpu_index) as gpu_id, reading.* exclude (host)
from core_readings as reading join core_hosts using (host)
where not is_lane(gpu_index)
