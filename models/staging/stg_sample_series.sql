-- Grain: one row per sampled GPU, day and spelling of its host's name.
select series.* exclude (host), names.name, names.host
from sample_series as series
join stg_host_names as names on names.name = series.host
