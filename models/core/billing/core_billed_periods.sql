-- Grain: one row per GPU machine and charge period. Its lines are pooled, since a savings plan
-- may cover part of an hour and leave the rest on demand.
with pooled as (
    select
        period_key,
        arg_max(tag_set_id, (hours, tag_set_id)) as tag_set_id,
        arg_max(purchase_option, (hours, purchase_option)) as purchase_option,
        max(columns('^(resource_id|resource_name|name_tag|gpu_model|gpu_count|list_price)$')),
        bool_or(measures = 'gpu_time') as is_billed_per_gpu,
        sum(round(hours * hour_ms())::bigint)::bigint as billed_ms
    from stg_bill_lines
    where role = 'machine'
    group by period_key
)
select
    row_number() over (order by period_key) as period_id,
    period_key,
    period_key.provider, period_key.account, period_key.resource_key, period_key.instance_type,
    period_key.start_ms, period_key.end_ms,
    pooled.* exclude (period_key, gpu_count),
    -- Where GPUs are billed one by one, the fullest period shows how many the machine has.
    coalesce(gpu_count, if(is_billed_per_gpu, greatest(1, max(
        ceil(billed_ms / greatest(1, period_key.end_ms - period_key.start_ms) - 0.02)
    ) over (partition by period_key.provider, period_key.resource_key)), null)) as gpu_count
from pooled
