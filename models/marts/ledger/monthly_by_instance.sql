-- Kept: for each month
with totals as (
    select month, provider, account, resource_id, if(resource_id is null, host, null) as own_host,
        currency,
        max(host) as host,
        monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as figures
    from core_ledger
    where category not in ('non_gpu', 'unused_commitment')
    group by month, provider, account, resource_id, own_host, currency
),
machines as (
    select provider, resource_id,
        arg_max(columns('^(instance_type|gpu_model)$'), period_id),
        arg_max(coalesce(name_tag, resource_name), period_id) as billed_name
    from core_billed_periods
    where coalesce(start_ms < getvariable('month_end_ms'), true)
    group by all
)
select
    month, provider, account, resource_id, totals.host, coalesce(totals.host, billed_name) as name,
    instance_type, coalesce(machines.gpu_model, hosts.gpu_model) as gpu_model, currency, figures.*
from totals
left join machines using (provider, resource_id)
left join core_hosts as hosts on hosts.host = totals.host
order by all
