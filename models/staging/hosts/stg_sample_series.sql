-- Grain: one row per sampled GPU or MIG slice, day and spelling of its host's name.
-- Leaves out readings that a run recorded itself, which are stored under a placeholder host.
select series.* exclude (host), names.name, names.host
from sample_series as series
join stg_host_names as names on names.name = series.host
anti join stg_dated_records on sample_host = series.host
