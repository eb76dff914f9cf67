-- Grain: one row per day and host that has slices on it.
select distinct day, host, host_id, has_runs from core_read_spans join core_hosts using (host)
