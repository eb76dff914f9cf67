select *, split_part(scope, '=', 1) as dimension, substr(scope, len(dimension) + 2) as value,
    day = max(day) over (partition by month) as is_latest
from finance_daily_forecasts where scope is not null
order by day, scope, currency
