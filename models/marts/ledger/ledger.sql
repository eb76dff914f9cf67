-- Kept: for each month
-- Published: by month
select *, dimension_map(dimension_values) as dimensions from core_ledger
order by month, day, provider, account, resource_id, host, attempt_key, team, category, reason,
    confidence, cost_basis, currency, purchase_option, instance_type, override_number, found_category,
    dimension_values, is_cash
