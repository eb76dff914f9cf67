select
    null as month,
    null as kind,
    null as team,
    null as run_id,
    null as resource_id,
    null as title,
    null as evidence,
    null as fix,
    null as monthly_saving,
    null as currency,
    null as is_cash,
    null as confidence,
    null as missing_input,
    null as waste_cost,
    null as next_month_waste_cost
where false
