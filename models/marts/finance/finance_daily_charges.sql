-- Grain: one row per invoice month, day, provider, paying team and cost centre, cost basis, kind of
-- run, and `part`: direct, unallocated, overhead, non_gpu, tax or support.
-- Promise: sharing moves money between teams, and changes no total. GPU time stays where it was.
with parts as (
    select
        month, day, provider, team, currency, cost_basis, kind, dimensions,
        coalesce(purchase_option in ('committed', 'owned'), false)
            or category = 'unused_commitment' as is_committed,
        part = 'direct' and category <> 'unused_commitment' as is_use,
        unnest([
            {'part': part, 'gpu_us': gpu_us, 'cost_units': cost_units - tax_units - support_units},
            if(tax_units = 0, null, {'part': 'tax', 'gpu_us': 0, 'cost_units': tax_units}),
            if(support_units = 0, null, {'part': 'support', 'gpu_us': 0, 'cost_units': support_units})
        ]) as piece
    from finance_daily_spend
),
placed as (
    select
        parts.* exclude (piece, team), piece.part, piece.gpu_us, piece.cost_units, team as owner,
        case piece.part
            when 'unallocated' then unallocated_policy when 'overhead' then overhead_policy
            when 'tax' then tax_policy when 'support' then support_policy else 'owner'
        end as policy,
        if(policy = 'central', central_team, team) as team
    from parts, finance_options
    where piece is not null
),
team_days as (select distinct unnest([team, owner]) as team, day from placed),
listed_centres as (
    select day, lower(team) as team_key,
        arg_min({'code': code, 'ledger_code': ledger_code}, position) as centre
    from (select distinct day from team_days)
    join given_cost_centres on is_valid_on(day, valid_from, valid_to)
    group by all
),
-- A renamed team keeps its cost centre. Merged teams keep theirs only if they agree.
inherited_centres as (
    select day, lower(team) as team_key, min(centre) as centre
    from listed_centres
    join given_renames on is_valid_on(day, valid_from, valid_to) and fits(team_key, from_team)
    group by all having count(distinct centre) = 1
),
payers as (
    select team, team_days.day, {
        'team': team,
        'cost_centre': coalesce(listed.centre, inherited.centre).code,
        'ledger_code': coalesce(coalesce(listed.centre, inherited.centre).ledger_code, ledger_code)
    } as payer
    from team_days
    left join listed_centres as listed on listed.day = team_days.day and listed.team_key = lower(team)
    left join inherited_centres as inherited
        on inherited.day = team_days.day and inherited.team_key = lower(team)
    cross join finance_options
),
spend as (
    select
        -- Costs are shared within a pool, so that cloud users do not pay for an idle owned cluster,
        -- nor the reverse.
        {'month': month, 'provider': provider, 'currency': currency, 'basis': cost_basis} as pool,
        {'day': day, 'part': part, 'kind': kind, 'dimensions': dimensions,
            'is_committed': is_committed} as item,
        payer, policy = 'proportional' as is_shared, is_use, sum(cost_units) as cost_units
    from placed join payers using (team, day)
    where cost_units is not null
    group by all
),
-- A share goes to the cost centre that had the use, whichever day the shared cost fell on.
machine_costs as (from spend where item.part not in ('tax', 'support')),
uses as (from spend where is_use),
shared_costs as (from share_out(machine_costs, uses)),
-- Tax and support follow all that a team is charged.
levies as (from spend where item.part in ('tax', 'support')),
charges as (
    from shared_costs
    union all
    from share_out(levies, shared_costs)
),
entries as (
    select unnest(pool), unnest(item), payer, cost_units, 0 as gpu_us from charges
    union all by name
    select month, provider, currency, cost_basis as basis, placed.day, part, kind, dimensions,
        is_committed, payer, gpu_us
    from placed join payers on payers.team = owner and payers.day = placed.day
)
select
    month, day, provider, payer.team, payer.cost_centre, payer.ledger_code, currency,
    basis as cost_basis, part, kind, dimensions, is_committed,
    sum(cost_units) as cost_units,
    sum(gpu_us) as gpu_us,
    count(gpu_us) < count(*) as has_unknown_hours
from entries
group by all
