-- Grain: one row per stated tie between a host name and a resource.
-- A later file's dates for the same pair replace an earlier file's.
select
    host,
    resource_id,
    lower(resource_id) as resource_key,
    coalesce(epoch_ms(valid_from), 0) as start_ms,
    coalesce(epoch_ms(valid_to), never_ms()) as end_ms,
    ingest_number
from host_records join sources using (source_id)
qualify ingest_number = max(ingest_number) over (partition by lower(host), resource_key, valid_from)
