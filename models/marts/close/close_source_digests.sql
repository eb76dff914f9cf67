-- Grain: one row. Each digest changes when a source of its kind is loaded, replaced or grown.
select
    sum(md5_number_lower(source_id)) filter (list_contains(tables, 'bill_lines'))::varchar
        as bills_digest,
    sum(md5_number_lower(concat(source_id, growths))) filter (tables <> ['bill_lines'])::varchar
        as usage_digest
from sources
