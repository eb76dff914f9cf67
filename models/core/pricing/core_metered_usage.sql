-- Grain: one row per row of `stg_metered_usage`, with its price from a contract or the rate card.
-- Hosts with runs or samples are in the ledger already, so their time is taken out of it.
with lines as (
    select row_number() over (order by line) as line_id,
        line.* replace (coalesce(known.gpu_model, line.gpu_model) as gpu_model)
    from stg_metered_usage as line left join stg_gpu_names as known on spelling = line.gpu_model
),
priced as (
    select
        line.*, position as rate_position, contract, currency, per_gpu_hour,
        coalesce(line.team, rate.team) as owner,
        price_pool_of(rate, line.gpu_model) as pool
    from lines as line
    left join rate_card as rate on coalesce(rate.provider = line.provider, len(hosts) = 0)
        and (rate.provider is not null or rate.cluster is null
            or lower(rate.cluster) = lower(line.cluster))
        and len(rate."partition") + len(rate.qos) = 0
        and is_gpu_model(line.gpu_model, rate.gpu_model)
        and is_valid_on(date_of(day), valid_from, valid_to)
        and (contract is null or coalesce(purchase_option = 'committed', true))
    qualify row_number() over (partition by line_id order by position) = 1
),
on_hosts as (
    select day, price_pool_of(rate, hosts.gpu_model) as pool, sum(gpu_us) as host_us
    from core_unbilled_usage join core_hosts as hosts using (host)
    left join rate_card as rate on position = rate_position
    where not is_rented and exists (from lines)
    group by all
),
left_over as (
    select * replace (clamp(
        sum(gpu_us) over (partition by day, pool order by rate_position, line_id)
            - coalesce(host_us, 0),
        0, gpu_us
    ) as gpu_us)
    from priced left join on_hosts using (day, pool)
)
select
    month_of(day * day_ms()) as month, day, provider, account, resource_id, gpu_model, owner,
    rate_position, currency, gpu_us,
    if(contract is null, purchase_option, 'committed') as purchase_option,
    if(rate_position is null, 'none', 'rate_card') as cost_basis,
    'unobserved' as category, 'no_telemetry' as reason, false as is_estimated,
    gpu_us * to_units(per_gpu_hour) // hour_us() as cost_units
from left_over
