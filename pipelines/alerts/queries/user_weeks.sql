-- Grain: one row per user, unit and each of their `$most` wasteful attempts in the week to `$last_day`.
with verdicts as (
    select attempt_key, team, cost is not null as is_priced, currency, category, reason,
        sum(coalesce(cost, gpu_hours::decimal(38, 12))) as size
    from ledger where day between $last_day - 6 and $last_day and is_waste
    group by all
),
attempts as (
    select attempt_key, is_priced, currency, sum(size) as waste,
        arg_max(columns('^(team|category|reason)$'), (size, reason, team))
    from verdicts group by all having waste > 0
)
select "user", run_id, name, attempts.*, sum(waste) over own as all_waste,
    row_number() over (own order by waste desc, attempt_key) as place
from attempts join runs using (attempt_key)
where "user" is not null
window own as (partition by "user", is_priced, attempts.currency)
qualify place <= $most
order by "user", is_priced desc, attempts.currency, place
