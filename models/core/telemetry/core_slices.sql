-- Grain: one row per slice of a whole GPU's sampled time.
select host_id, has_runs, gpu_id_of(host_id, gpu_index) as gpu_id, reading.* exclude (host)
from core_readings as reading join core_sampled_hosts using (host, day)
where not is_mig_series(gpu_index)
