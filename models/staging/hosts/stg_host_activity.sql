-- Grain: one row per host with runs or samples, and the span from the first of them to the last.
select host, min(first_ms) as first_active_ms, max(last_ms) as last_active_ms
from stg_host_names
where first_ms is not null
group by host
