-- Grain: one row per billed GPU resource and charge period. Its lines are pooled, since a savings
-- plan may cover part of an hour and leave the rest on demand.
with pooled as (
    select
        period_key,
        -- Where GKE splits a node between namespaces, the part that none asked for stands for it.
        arg_max(tag_set_id, (k8s_namespace is not distinct from 'kube:unallocated', hours, tag_set_id))
            as tag_set_id,
        arg_max(purchase_option, (hours, purchase_option)) as purchase_option,
        max(columns(
            '^(resource_id|resource_name|name_tag|gpu_model|gpu_count|list_price|dedicated_family)$'
        )),
        bool_or(measures = 'gpu_time') as is_billed_per_gpu,
        coalesce(bool_or(has_unknown_hours
            or stated_measure = 'machine_time' and gpu_count is null), false) as lacks_gpu_hours,
        sum(round(hours * hour_ms())::bigint)::bigint as billed_ms
    from stg_bill_lines
    where role = 'machine'
    group by period_key
)
select
    period_key,
    period_key.provider, period_key.account, period_key.resource_key, period_key.instance_type,
    period_key.start_ms, period_key.end_ms,
    pooled.* exclude (period_key, gpu_count),
    -- Machines, or GPUs where they are billed one by one.
    ceil(billed_ms / greatest(1, period_key.end_ms - period_key.start_ms) - 0.02) as billed_at_once,
    -- The fullest period shows how many GPUs such a machine has.
    coalesce(gpu_count, if(is_billed_per_gpu, greatest(1, max(billed_at_once)
        over (partition by period_key.provider, period_key.resource_key)), null)) as gpu_count
from pooled
