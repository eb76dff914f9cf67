-- Grain: one row per month, and GPU and day of samples in its host's window.
-- Replaces: sample_series
-- Runs: as a view
with windows as (
    select build_month, name, host_window.first_ms, host_window.last_ms
    from stg_month_hosts as host_window join stg_host_names using (host)
    union all
    -- The readings that a run recorded itself.
    select distinct build_month, sample_host, runs_first_ms, runs_last_ms
    from (from stg_dated_records where sample_host is not null)
    join stg_month_extents on epoch_ms(started_at) < runs_last_ms and runs_first_ms <= last_seen_ms
)
select build_month, series.*
from sample_series as series
join windows on name = series.host and epoch_ms(first_at) between first_ms and last_ms - 1
