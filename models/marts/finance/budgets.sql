with latest as (
    select daily_forecasts.*, days_left, previous_month,
        {'team': team, 'currency': currency} as payer
    from daily_forecasts join finance_covered_months using (month)
    where day = last_day
),
errors as (
    select month, day, payer, daily.forecast - latest.cost as error
    from (select *, {'team': team, 'currency': currency} as payer from daily_forecasts) as daily
    join (select * exclude (day) from latest) as latest using (month, payer)
    -- On a month's last day there is nothing left to forecast.
    where day < last_day(day)
)
select latest.*, error as last_month_error
from latest
left join errors on errors.month = previous_month and errors.payer = latest.payer
    and day(errors.day) = if(days_left = 0, 15, day(latest.day))
order by latest.month, latest.payer
