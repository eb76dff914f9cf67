-- A run must cost no more on a machine than the machine's bill.
-- That includes GPU lines with no machine of their own, such as a Dedicated Host's, which are spread.
with billed as (
    select provider, lower(resource_id) as machine, month, currency,
        sum(greatest(effective_cost, 0)) as machine_cost,
        sum(greatest(effective_cost, 0)) filter (is_gpu) as gpu_cost
    from billing_lines group by all
),
charged as (
    select provider, lower(resource_id) as machine, month, currency, attempt_key,
        sum(cost) as run_cost, sum(gpu_hours) as gpu_hours
    from ledger where cost_basis = 'bill' and machine is not null
    group by all
),
spread as (
    select provider, month, currency, sum(gpu_cost) as spread_cost
    from billed anti join (from charged where gpu_hours > 0) using (provider, machine, month)
    group by all
)
select attempt_key, charged.machine, charged.month, run_cost, machine_cost
from (from charged where attempt_key is not null) as charged
left join billed on (billed.provider, billed.machine, billed.month, billed.currency)
    is not distinct from (charged.provider, charged.machine, charged.month, charged.currency)
left join spread on (spread.provider, spread.month, spread.currency)
    is not distinct from (charged.provider, charged.month, charged.currency)
where run_cost - coalesce(machine_cost, 0) - coalesce(spread_cost, 0) > 0.01
