-- Grain: one row per month, team and currency that has a budget. Team NULL is all teams together.
with spellings as (
    select lower(team) as team_key, min(team) as known_team from finance_budget_spend group by all
),
main as (
    select arg_max(currency, (gpu_us, currency)) as main_currency
    from (select currency, sum(gpu_us) as gpu_us from finance_daily_spend group by currency)
),
dated as (
    select month, coalesce(known_team, team) as team, monthly, position,
        coalesce(currency, reporting_currency, main_currency) as currency
    from finance_covered_months
    join given_budgets on is_valid_on(month_ends, valid_from, valid_to)
    left join spellings on team_key = lower(team)
    cross join finance_options
    cross join main
)
select month, team, coalesce(reporting_currency, currency) as currency,
    arg_min((monthly::decimal(16, 4) * coalesce(rate, 1)::decimal(21, 12))::decimal(38, 12),
        position) as budget
from dated left join exchange_rates using (month, currency)
group by all
