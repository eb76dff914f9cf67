select * exclude (scope) from finance_daily_forecasts where scope is null order by day, team, currency
