-- Grain: one row per source, host name and start of a record with no end, with when it was last
-- observed: by its host's samples, else by its own file. A run that nothing shows for too long is lost.
with open_records as (
    select distinct source_id, host, started_at, epoch_ms(started_at) as start_ms
    from stg_attempt_records where ended_at is null
),
file_ends as (
    select source_id, max(epoch_ms(greatest(started_at, ended_at, last_checkpoint_at)))
        as file_end_ms
    from stg_attempt_records semi join open_records using (source_id)
    group by source_id
),
sampled_days as (
    select names.host as key, epoch_ms(first_at) as start_ms, epoch_ms(last_at) as end_ms
    from sample_series as series join stg_host_names as names on names.name = series.host
    where exists (from open_records)
),
sampled as (from join_spans(sampled_days, longest_unseen_ms()))
select
    source_id, open_records.host, started_at,
    coalesce(
        sampled.end_ms,
        if(file_end_ms - open_records.start_ms <= longest_unseen_ms(), file_end_ms, null)
    ) as observed_ms
from open_records
join file_ends using (source_id)
left join stg_host_names as names on names.name = open_records.host
left join sampled on sampled.key = names.host and sampled.end_ms > open_records.start_ms
    and sampled.start_ms <= open_records.start_ms + longest_unseen_ms()
