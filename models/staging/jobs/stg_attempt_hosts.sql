-- Grain: one row per attempt and host. Exports overlap, so one attempt may have many records.
-- Uses groups and joins in place of windows, which are slow over rows this wide.
with stated as (
    select record.* replace (names.host as host)
    from stg_dated_records as record
    left join stg_host_names as names on names.name = record.host
),
-- Fills in the cluster for exports that lack the Cluster column.
clusters as (
    select (origin, run_id, started_at, host) as run_on_host, max(cluster) as known_cluster
    from stated where cluster is not null group by all
),
first_hosts as (
    select (source_id, cluster, run_id, started_at) as job, min(host) as first_host
    from stated where origin = 'slurm' group by all
),
records as (
    select
        stated.* exclude (host, cluster, started_at, ended_at, ingest_number), host, ingest_number,
        epoch_ms(started_at) as start_ms,
        epoch_ms(ended_at) as recorded_end_ms,
        coalesce(cluster, known_cluster) as cluster,
        -- Tells apart simultaneous runs with the same id. Two unnamed clusters may both have a job
        -- 1, but not on the same nodes.
        case origin when 'slurm' then first_host when 'kubernetes' then raw_id end as namesake
    from stated
    left join clusters on run_on_host is not distinct from (origin, run_id, started_at, host)
    left join first_hosts on job is not distinct from (source_id, cluster, run_id, started_at)
),
-- Records of one run that overlap in time are one attempt, seen on other hosts or in other exports.
starts as (
    select origin, cluster, run_id, namesake, start_ms, max(recorded_end_ms) as end_ms
    from records group by all
),
marked as (
    select *, lag(start_ms) over earlier is null
        or start_ms + clock_skew_ms() > coalesce(max(end_ms) over earlier, 0)
        and (max(end_ms) over earlier is not null
            or start_ms > lag(start_ms) over earlier + clock_skew_ms())
        as is_new_attempt
    from starts
    window earlier as (
        partition by origin, cluster, run_id, namesake order by start_ms
        rows between unbounded preceding and 1 preceding
    )
),
numbered as (
    select *, last_value(if(is_new_attempt, start_ms, null) ignore nulls)
        over (partition by origin, cluster, run_id, namesake order by start_ms) as first_ms
    from marked
),
identified as (
    select *, dense_rank() over (order by first_ms, origin, cluster, run_id, namesake) as attempt_id
    from numbered
),
ranked as (
    select
        records.*, attempt_id,
        -- Prefer a finished record to a running one, then the later snapshot, then the later load.
        row_number() over (order by
            outcome = 'running',
            if(outcome = 'running', recorded_end_ms, null) desc,
            outcome = 'unknown',
            records.origin in ('slurm', 'wandb') and outcome in ('host_oom', 'gpu_oom') desc,
            -- An export with no steps does not show that a job's last step failed.
            records.origin = 'slurm' and outcome = 'failed' and exit_code is not distinct from '0:0' desc,
            ingest_number desc, source_id, outcome = 'completed', recorded_end_ms desc, records
        ) as preference
    from records
    join identified as run on run.origin = records.origin and run.run_id = records.run_id
        and run.start_ms = records.start_ms
        and run.cluster is not distinct from records.cluster
        and run.namesake is not distinct from records.namesake
),
-- Take each column from the best record that has it, since exports differ in their columns.
best as (
    select
        min(preference) as preference,
        arg_min(columns('^(user|team|name|raw_id|sluid|gpu_model|submitted_at)$'),
            ranked.preference),
        arg_min(columns('^(partition|qos|account_path|labels|tracker_url)$'), ranked.preference),
        arg_min(columns('^(mean_util_pct|gpu_mean_util_pcts|peak_gpu_mem_mib)$'), ranked.preference)
    from ranked
    where host is not null
        or attempt_id not in (select attempt_id from ranked where host is not null)
    group by attempt_id, host
)
select
    ranked.* exclude (recorded_end_ms, last_seen_ms, ingest_number, "user", team, name, raw_id, sluid,
        "partition", qos, account_path, labels, tracker_url,
        gpu_model, submitted_at, mean_util_pct, gpu_mean_util_pcts, peak_gpu_mem_mib),
    last_seen_ms as end_ms,
    best.* exclude (preference)
from ranked join best using (preference)
