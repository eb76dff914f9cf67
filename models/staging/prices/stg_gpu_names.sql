-- Grain: one row per spelling of a GPU model that the catalogue knows.
with spellings as (
    select gpu_model as spelling from sample_series
    union select gpu_model from stg_dated_records
    union select gpu_model from bill_lines
    union select gpu_model from stg_metered_usage
    union select gpu_model from stg_catalogue_instances
    union select gpu_model from host_records
    union select gpu_model from stg_host_history
)
select spelling, name as gpu_model, idle_power_w, max_power_w
from spellings
join catalogue_gpus on regexp_matches(words(spelling), pattern)
qualify row_number() over (partition by spelling order by position) = 1
