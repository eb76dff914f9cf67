with rates as (
    select currency, month as rate_month, rate from given_exchange_rates
    union all
    select reporting_currency, null, 1 from finance_options where reporting_currency is not null
)
select month, currency, reporting_currency, arg_min(rate, rate_month is null) as rate
from finance_covered_months
join rates on coalesce(rate_month, month) = month
cross join finance_options
group by all
order by all
