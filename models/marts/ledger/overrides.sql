with covered as (
    select
        override_number, month, currency, sum(gpu_us) / hour_us() as gpu_hours, sum(cost) as cost,
        sum(found_waste_cost) as found_waste_cost
    from ledger_override_totals
    group by all
)
select
    position as override_number, covered.* exclude (override_number),
    category, reason, author, valid_from, expires,
    concat_ws('; ',
        'run ' || nullif(array_to_string(run_id, ', '), ''),
        'job name ' || nullif(array_to_string(job_name, ', '), ''),
        if(len(experiment) > 0, 'named experiments', null),
        if(len("user") > 0, 'named users', null),
        'team ' || nullif(array_to_string(team, ', '), ''),
        'host ' || nullif(array_to_string(host, ', '), ''),
        'resource ' || nullif(array_to_string(resource_id, ', '), ''),
        'only ' || nullif(array_to_string(only_categories, ', '), '')
    ) as covers
from override_rules left join covered on covered.override_number = position
order by position, month, currency
