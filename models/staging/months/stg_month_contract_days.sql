-- Grain: one row per month and day of a contract in it.
-- Replaces: stg_contract_days
select month_of(day * day_ms()) as build_month, * from stg_contract_days
