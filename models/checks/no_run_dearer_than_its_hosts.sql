-- A run must cost no more on a machine than the machine's bill.
with billed as (
    select provider, lower(resource_id) as machine, month, currency,
        sum(greatest(effective_cost, 0)) as machine_cost
    from billing_lines group by all
),
charged as (
    select provider, lower(resource_id) as machine, month, currency, attempt_key,
        sum(cost) as run_cost
    from ledger where cost_basis = 'bill' and attempt_key is not null and machine is not null
    group by all
)
select attempt_key, machine, month, run_cost, machine_cost
from charged left join billed using (provider, machine, month, currency)
where run_cost - coalesce(machine_cost, 0) > 0.01
