-- Grain: one row per Azure resource id that has several spellings, with the first of them.
-- Azure writes one id in upper or lower case from day to day.
select lower(resource_id) as azure_key, arg_min(resource_id, (first_ms, resource_id)) as azure_id
from (
    select resource_id, min(started_at) as first_ms from bill_lines where provider = 'azure'
    group by all
)
group by all
having count(*) > 1
