with charges as (
    select row_number() over () as charge_id, * from finance_daily_charges where cost_units <> 0
),
matched as (
    select charge_id, arg_min(account, position) as account
    from charges as charge
    join given_account_rules as rule on is_valid_on(day, valid_from, valid_to)
        and fits(charge.kind, rule.kind) and fits(charge.part, rule.part)
        and fits(charge.team, rule.team) and fits(charge.provider, rule.provider)
        and coalesce(list_bool_and([
            fits(dimensions[dimension_names[number]], dimension_values[number])
            for number in range(1, len(dimension_names) + 1)
        ]), true)
    group by charge_id
)
select
    month, coalesce(account, charges.ledger_code, expense_account) as account, team, cost_centre,
    provider, currency, cost_basis, from_units(sum(cost_units)) as cost
from charges left join matched using (charge_id) cross join finance_options
group by all
order by all
