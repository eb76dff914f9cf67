-- Grain: one row per sampled GPU or MIG slice, day and spelling of its host's name.
-- A stand-in for a run's own readings is no host.
select series.* exclude (host), names.name, names.host
from sample_series as series
join stg_host_names as names on names.name = series.host
anti join stg_attempt_records on sample_host = series.host
