-- Grain: one row per invoice month, day, provider, paying team, cost basis and `part`, which is the
-- chargeback column: direct, unallocated, overhead or non_gpu.
-- Promise: sharing moves money between teams, and changes no total.
with spend as (
    select
        month, day, provider, team, currency, cost_basis, part, is_cash,
        -- Costs are shared within a pool, so that cloud users do not pay for an idle owned cluster,
        -- nor the reverse.
        {'month': month, 'provider': provider, 'currency': currency, 'basis': cost_basis} as pool,
        case part when 'unallocated' then unallocated_policy when 'overhead' then overhead_policy
            else 'owner' end as policy,
        central_team,
        sum(cost_units) as cost_units,
        sum(cost_units) filter (part = 'direct' and category <> 'unused_commitment') as used_units
    from finance_daily_spend, finance_options
    where cost_units is not null
    group by all
),
users as (
    select pool, team, sum(used_units) as used_units
    from spend group by all having sum(used_units) > 0
),
-- Weights are cut to 14 digits, so that money times weight cannot overflow.
weights as (
    select pool, team, used_units // pow(10, greatest(0,
        len((sum(used_units) over (partition by pool))::varchar) - 14))::hugeint as weight
    from users
),
shares as (
    select *, sum(weight) over (partition by pool order by team) as running_weight,
        sum(weight) over (partition by pool) as total_weight
    from weights
),
pooled as (
    select * exclude (team, cost_units, used_units), sum(cost_units) as cost_units
    from spend where policy = 'proportional' group by all
),
charges as (
    select month, day, provider, if(policy = 'central', central_team, team) as team, currency,
        cost_basis, part, is_cash, cost_units
    from spend
    -- A pool that nobody used stays with its owner.
    where policy <> 'proportional' or pool not in (select pool from users)
    union all
    select month, day, provider, team, currency, cost_basis, part, is_cash,
        prorate(cost_units, weight, running_weight, total_weight)
    from pooled join shares using (pool)
)
select * exclude (cost_units), sum(cost_units) as cost_units from charges group by all
