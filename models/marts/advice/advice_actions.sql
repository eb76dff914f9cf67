-- Grain: one row per action that the month's spend suggests.
-- Kept: for each month
from advice_waste
union all by name from advice_interruptions
union all by name from advice_rates
union all by name from advice_commitments
union all by name from advice_non_usage_costs
