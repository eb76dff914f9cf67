-- Grain: one row per host and month in which a run, its samples or a cluster's listing of it began.
-- The row of runs with no host has a NULL host.
with runs as (
    select
        host as name, date_trunc('month', started_at) as began_in,
        epoch_ms(min(started_at)) as first_ms, max(coalesce(last_ms, last_seen_ms)) as last_ms,
        max(cluster) as cluster, max(gpu_model) as gpu_model,
        bool_or(is_scheduler(origin)) as is_scheduled
    from stg_dated_records as record
    left join stg_repeated_runs as repeated on repeated.key = hash(origin, run_id)
        and repeated.source_id = record.source_id and repeated.start_ms = epoch_ms(started_at)
    group by all
),
samples as (
    select
        host as name, date_trunc('month', first_at) as began_in,
        epoch_ms(min(first_at)) as first_ms, epoch_ms(max(last_at)) as last_ms,
        max(gpu_model) as sampled_model, list(distinct gpu_index::integer) as sampled_gpus
    from sample_series
    where host not in (select sample_host from stg_attempt_records where sample_host is not null)
    group by all
),
seen as (
    select host, signs.* exclude (name), true as is_active
    from (from runs union all by name from samples) as signs
    left join (select name, host from stg_host_names) using (name)
    union all by name
    select host, date_trunc('month', epoch_ms(start_ms)) as began_in, start_ms as first_ms,
        end_ms as last_ms, false as is_active
    from (
        select host, start_ms, end_ms from stg_node_spans
        union all select host, start_ms, end_ms from stg_node_states
    )
)
select
    host, min(first_ms) as first_ms, max(last_ms) as last_ms, is_active, max(cluster) as cluster,
    coalesce(max(sampled_model), max(gpu_model)) as gpu_model,
    bool_or(is_scheduled) as is_scheduled,
    nullif(list_sort(list_distinct(flatten(list(sampled_gpus)))), []) as sampled_gpus
from seen
group by host, began_in, is_active
