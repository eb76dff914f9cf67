-- Grain: one row per month, and machine of its bill or polls, and set of tags that it then had.
-- Replaces: stg_polled_tags
with machines as (
    select build_month, polled_key_of(resource_id) as resource_key from stg_month_resources
    union select build_month, resource_key from stg_month_instance_spans
)
select build_month, tags.* replace (if(end_ms >= last_ms, never_ms(), end_ms) as end_ms)
from stg_polled_tags as tags
join machines using (resource_key)
join stg_month_extents using (build_month)
where start_ms < last_ms and first_ms < end_ms
