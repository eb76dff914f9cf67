-- Grain: one row per month and description that one of its hosts had been given by then.
-- Replaces: host_records
with descriptions as (
    select host, origin, cluster, resource_id, gpu_count, gpu_model, is_observed,
        min(coalesce(valid_from, valid_to)) as first_seen_at, max(valid_to) as last_seen_at
    from host_records where is_observed
    group by host, origin, cluster, resource_id, gpu_count, gpu_model, is_observed,
        date_trunc('month', valid_to)
)
select
    build_month, description.* exclude (first_seen_at, last_seen_at),
    least(max(last_seen_at), epoch_ms(month.last_ms)) as valid_to
from descriptions as description
join (select build_month, name from stg_month_host_names) on name = description.host
join stg_month_windows as month using (build_month)
where coalesce(epoch_ms(first_seen_at) < month.last_ms, true)
group by build_month, host, origin, cluster, resource_id, gpu_count, gpu_model, is_observed,
    month.last_ms
