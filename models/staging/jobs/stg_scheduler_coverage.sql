-- Grain: one row per cluster and unbroken span in which its records list everyone's jobs.
-- A node that ran nothing is missing from that day's export, so an export covers its whole cluster.
-- A cluster with no name is known by its `family`: its nodes' names without their digits.
with unnamed as (from scheduler_windows where cluster is null),
families as (
    select distinct source_id, host_family(host) as family
    from (select distinct source_id, host from stg_attempt_records semi join unnamed using (source_id))
),
windows as (
    select {'cluster': cluster, 'family': family} as key, epoch_ms(started_at) as start_ms,
        epoch_ms(ended_at) as end_ms
    from (
        from scheduler_windows where cluster is not null
        union all by name from unnamed join families using (source_id)
    )
)
select unnest(key), start_ms, end_ms from join_spans(windows, 0) where end_ms > start_ms
