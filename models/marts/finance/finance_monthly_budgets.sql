-- Grain: one row per month, team or scope, and currency that has a budget. With neither, it is
-- for all teams together.
-- Each day gets its share of the monthly budget that is in force on it.
with spellings as (
    select lower(team) as team_key, min(team) as known_team from finance_budget_spend group by all
),
main as (
    select arg_max(currency, (gpu_us, currency)) as main_currency
    from (select currency, sum(gpu_us) as gpu_us from finance_daily_spend group by currency)
),
days as (
    select month, day(month_ends) as month_days,
        unnest(generate_series(month_starts, month_ends, interval 1 day))::date as day
    from finance_covered_months
),
listed as (
    select
        month, month_days, day, lower(team) as team_key,
        coalesce(exchange.reporting_currency, given_currency) as currency,
        scope,
        arg_min_null(team, position) as team,
        arg_min(converted_units(to_units(monthly), rate), position) as monthly_units
    from (
        select days.*, team, scope, monthly, position,
            coalesce(currency, reporting_currency, main_currency) as given_currency
        from days
        join (
            select *, min(dimension || '=' || value) over (partition by dimension, lower(value)) as scope
            from given_budgets
        ) on is_valid_on(day, valid_from, valid_to)
        cross join finance_options
        cross join main
    )
    left join (select month as rate_month, * exclude (month) from exchange_rates) as exchange
        on rate_month = month and exchange.currency = given_currency
    group by 1, 2, 3, 4, 5, 6
),
renamed as (
    select listed.*, new.team as new_team, lower(coalesce(new.team, listed.team)) as holder_key
    from listed
    left join (
        select day, team_key, arg_min(rule.team, position) as team
        from listed join given_renames as rule
            on is_valid_on(day, valid_from, valid_to) and fits(team_key, from_team)
        group by all
    ) as new using (day, team_key)
),
-- A budget follows its team through a rename, unless the new name has a budget of its own.
held as (
    from renamed
    qualify team_key is not distinct from holder_key
        or not bool_or(team_key = holder_key) over (partition by day, holder_key)
)
select month, coalesce(min(known_team), min(coalesce(new_team, team))) as team, scope, currency,
    from_units(sum(monthly_units) // month_days) as budget
from held left join spellings on spellings.team_key = holder_key
group by month, month_days, holder_key, scope, currency
