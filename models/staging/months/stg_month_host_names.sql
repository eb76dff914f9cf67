-- Grain: one row per month and spelling of a host that it may mention.
-- Replaces: stg_host_names
select build_month, name, name_key, first_active_ms as first_ms, last_active_ms as last_ms, host
from stg_month_hosts join (select name, name_key, host from stg_host_names) using (host)
