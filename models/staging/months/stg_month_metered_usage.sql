-- Grain: one row per month and row of usage that has no costs in it.
-- Replaces: stg_metered_usage
select month_of(day * day_ms()) as build_month, * from stg_metered_usage
