-- Grain: one row per host with runs, samples or a billed period.
-- An attempt with no host gets a stand-in of its own, whose name is NULL.
with held as (
    select held.* from stg_attempt_hosts as held anti join core_nested_runs using (attempt_id)
),
from_runs as (
    select
        host,
        if(host is null, attempt_id, null) as only_attempt_id,
        max(cluster) as cluster,
        max(gpu_model) as run_gpu_model,
        bool_or(is_scheduler(origin)) as is_scheduled,
        coalesce(bool_or(least(earlier_end_ms, end_ms) - start_ms > clock_skew_ms()), false)
            as is_shared
    from (
        select *, coalesce(max(end_ms) over (
            partition by host order by start_ms, attempt_id
            rows between unbounded preceding and 1 preceding
        ), 0) as earlier_end_ms
        from held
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
    select host, arg_max(gpu_model, (link.start_ms, period_id)) as billed_gpu_model
    from core_period_hosts as link join core_billed_periods using (period_id)
    group by host
),
gathered as (
    select
        *,
        coalesce(sampled_gpu_model, billed_gpu_model, run_gpu_model) as gpu_spelling,
        from_runs.is_scheduled is not null as has_runs,
        from_bill.host is not null as is_rented
    from from_runs full join from_samples using (host) full join from_bill using (host)
)
select
    row_number() over (order by host, only_attempt_id) as host_id,
    host, only_attempt_id, cluster, gpu_spelling, billed_gpu_model, has_runs, is_rented,
    coalesce(known.gpu_model, gpu_spelling) as gpu_model,
    coalesce(sampled_gpus, []) as sampled_gpus,
    coalesce(is_scheduled, false) as is_scheduled,
    coalesce(is_rented and not is_scheduled and not is_shared, false) as has_one_tenant
from gathered left join stg_gpu_names as known on known.spelling = gpu_spelling
