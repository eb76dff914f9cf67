-- Grain: one row per override, invoice month and currency: what it covers of the month's ledger.
-- Kept: for each month
select
    override_number, month, currency, sum(gpu_us) as gpu_us, sum(cost) as cost,
    sum(cost * is_waste(found_category)::integer) as found_waste_cost
from core_ledger where override_number is not null
group by all
