-- Grain: one row per finance setting that does not fit the data, or closed month that has changed.
select 'invoice_differs' as kind, provider || ' ' || month as subject,
    format('The invoice and the export differ by {} {}. Load the final export, and check that '
        || '[[finance.invoices]] lists every invoice of the month.',
        coalesce(currency, ''), abs(unexplained)::decimal(38, 2)::varchar) as message,
    true as is_warning
from reconciliation where status = 'differs'

union
select 'invoice_without_export', provider || ' ' || month,
    'No billed cost is loaded for this invoice. Load its export, or check the provider and '
    || 'currency under [[finance.invoices]].', true
from reconciliation where status = 'no_export' and invoice_total is not null

union
select 'unknown_team', team,
    'It has a budget or a cost centre under [finance], but no spend. Check its spelling.', false
from (select team from given_budgets union select team from given_cost_centres)
where team is not null and lower(team) not in (select lower(team) from chargeback)

union
select 'unknown_value', scope, 'It has a budget, but no spend. Check its spelling.', false
from finance_monthly_budgets anti join finance_budget_spend using (scope) where scope is not null

union
select 'no_exchange_rate', currency,
    'It has no rate under [[finance.exchange_rates]] for some months, so it is kept apart there.',
    false
from finance_daily_spend anti join exchange_rates using (month, currency)
where currency is not null and exists (select 1 from exchange_rates)

union
select 'budget_in_other_currency', coalesce(spent.team, 'all teams'),
    format('Its budget leaves out its spend in {}. Give a rate under [[finance.exchange_rates]].',
        coalesce(spent.currency, 'an unknown currency')), true
from budgets as spent
join (from finance_monthly_budgets where scope is null) as given
    on given.month = spent.month and given.team is not distinct from spent.team
where spent.budget is null

union
select 'restated', month,
    'It has changed since it was closed. See `gpuledger restatements`. Closing it again takes the '
    || 'changes in.', true
from (select month from restatements union select month from chargeback_adjustments)
