-- Grain: one row per pruned day of the month, and way in which it may differ from its samples.
-- Kept: for each month
from pruning_warnings where is_in_month(epoch_ms(day::timestamp))
