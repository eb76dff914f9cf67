-- Grain: one row per month and use of a GPU in its host's window.
-- Replaces: gpu_uses
-- Runs: as a view
select build_month, used.* replace (null::varchar as source_id)
from gpu_uses as used
join (
    select build_month, name, host_window.first_ms, host_window.last_ms
    from stg_month_hosts as host_window join stg_host_names using (host)
) on name = used.host and epoch_ms(started_at) < last_ms and first_ms < epoch_ms(ended_at)
