-- Grain: one row per source and host name that has a record with no end.
with open_records as (select distinct source_id, host from stg_attempt_records where ended_at is null),
file_ends as (
    select source_id, max(epoch_ms(greatest(started_at, ended_at, last_checkpoint_at)))
        as file_end_ms
    from stg_attempt_records semi join open_records using (source_id)
    group by source_id
),
last_samples as (
    select names.host, epoch_ms(max(last_at)) as last_sample_ms
    from (select host as name, max(last_at) as last_at from sample_series group by all)
    join stg_host_names as names using (name)
    group by all
)
select source_id, open_records.host, file_end_ms, last_sample_ms
from open_records
join file_ends using (source_id)
left join stg_host_names as names on names.name = open_records.host
left join last_samples on last_samples.host = names.host
