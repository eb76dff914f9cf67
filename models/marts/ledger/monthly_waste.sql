select month, team, category, confidence, is_cash, currency,
    sum(gpu_us) / hour_us() as gpu_hours, from_units(sum(cost_units)) as cost
from finance_daily_spend
where is_waste(category)
group by all
order by all
