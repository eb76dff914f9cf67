with rules as (
    select month, currency, condition, pattern, sum(gpu_us) / hour_us() as gpu_hours,
        sum(cost) as cost
    from finance_unowned_rules group by all
)
select
    *,
    coalesce(condition = 'user' or condition = 'tag'
        and regexp_matches(split_part(pattern, '=', 1), 'owner|user|creat|mail|contact'), false)
        as may_name_a_person,
    row_number() over (
        partition by month, currency
        order by condition is null, cost desc, gpu_hours desc, condition, pattern
    ) as rank
from rules
order by month, currency, rank
