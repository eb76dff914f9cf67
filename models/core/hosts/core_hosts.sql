-- Grain: one row per host with runs, samples, a billed period, or GPUs that a cluster lists.
-- An attempt with no host gets a placeholder host of its own, whose name is NULL.
with allocations as (
    select allocations.* from stg_attempt_hosts as allocations
        anti join core_nested_runs using (attempt_id)
    where gpu_count > 0
),
from_runs as (
    select
        host,
        if(host is null, attempt_id, null) as only_attempt_id,
        max(cluster) as run_cluster,
        max(gpu_model) as run_gpu_model,
        bool_or(is_scheduler(origin)) as has_scheduled_runs,
        coalesce(bool_or(least(earlier_end_ms, end_ms) - start_ms > clock_skew_ms()), false)
            as is_shared
    from (
        select *, coalesce(max(end_ms) over (
            partition by host order by start_ms, attempt_id
            rows between unbounded preceding and 1 preceding
        ), 0) as earlier_end_ms
        from allocations
    )
    group by all
),
from_samples as (
    select
        host,
        list_sort(list(distinct gpu_index::integer)) as sampled_gpus,
        arg_max(gpu_model, (last_at, gpu_model)) as sampled_gpu_model
    from stg_sample_series
    group by host
),
from_bill as (
    select host, arg_max(gpu_model, (start_ms, gpu_model)) as billed_gpu_model,
        bool_and(resource_key like 'arn:%:sagemaker:%:endpoint/%') as is_endpoint
    from (
        select host, link.start_ms, gpu_model, resource_key
        from core_period_hosts as link join core_billed_periods using (period_id)
        union all
        select host, start_ms, gpu_model, null from core_polled_spans where host is not null
    )
    group by host
),
nodes as (
    select host from stg_host_descriptions semi join stg_node_spans using (host)
    where is_cluster_node and gpu_count > 0
),
with_states as (
    select host, max(cluster) as state_cluster, true as has_states
    from stg_host_states where state is not null group by host
),
-- What earlier months showed counts only where this month's own records are silent.
earlier as (
    select host, cluster as earlier_cluster, gpu_model as earlier_gpu_model,
        sampled_gpus as earlier_gpus, is_scheduled as was_scheduled
    from stg_host_history
),
gathered as (
    select
        * exclude (cluster, gpu_model),
        coalesce(run_cluster, earlier_cluster, described.cluster, state_cluster) as cluster,
        coalesce(sampled_gpu_model, billed_gpu_model, described.gpu_model, earlier_gpu_model,
            run_gpu_model) as gpu_spelling,
        coalesce(coalesce(has_scheduled_runs, was_scheduled) or is_cluster_node or has_states, false)
            as is_scheduled,
        has_scheduled_runs is not null or is_scheduled as has_runs,
        from_bill.host is not null as is_rented
    from from_runs full join from_samples using (host) full join from_bill using (host)
    full join nodes using (host) full join earlier using (host)
    full join with_states using (host)
    left join stg_host_descriptions as described using (host)
)
select
    row_number() over (order by host, only_attempt_id) as host_id,
    host,
    only_attempt_id,
    cluster,
    gpu_spelling,
    billed_gpu_model,
    has_runs,
    is_rented,
    coalesce(known.gpu_model, gpu_spelling) as gpu_model,
    coalesce(sampled_gpus, earlier_gpus, []) as sampled_gpus,
    is_scheduled,
    coalesce(is_endpoint, false) as is_endpoint,
    coalesce(may_come_and_go, false) as may_come_and_go,
    coalesce(is_rented and not is_scheduled and not is_shared, false) as has_one_tenant
from gathered left join stg_gpu_names as known on known.spelling = gpu_spelling
