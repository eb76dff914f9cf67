-- Grain: one row per closed month, team, category, currency and cause.
-- Promise: the causes add up to today's ledger less the snapshot, exactly.
-- Each machine's day is taken from the snapshot to today in three steps, each with its own cause:
-- its price changes, its old rows change team, and then its verdicts change.
with latest as (
    select month, revision,
        closed.team_rules_digest <> now.team_rules_digest as team_rules_changed,
        closed.other_rules_digest <> now.other_rules_digest as other_rules_changed
    from closed_months as closed, rules_in_force as now
    where is_latest
),
entries as (
    select
        *,
        {'month': month, 'machine': machine, 'day': day} as place,
        {'place': place, 'currency': currency, 'is_priced': cost is not null} as pot,
        -- Hours with no price are restated as hours.
        coalesce(to_units(cost), gpu_us::hugeint, 0) as units
    from (
        select *, true as is_old from closed_entries semi join latest using (month, revision)
        union all by name
        select *, false as is_old from core_closed_month_entries
    )
),
machines as (
    select month, machine,
        min(bill_digest) filter (is_old) is distinct from min(bill_digest) filter (not is_old)
            as bill_changed,
        min(tags_digest) filter (is_old) is distinct from min(tags_digest) filter (not is_old)
            as tags_changed
    from entries group by all
),
-- A host that had no price, and whose runs are now on a billed machine that had none.
newly_billed as (
    select distinct month, attempt_key
    from entries join machines using (month, machine)
    where not is_old and bill_changed
),
places as (
    select
        place, team_rules_changed, other_rules_changed, tags_changed,
        bill_changed or bool_and(is_old) and bool_or(newly_billed.month is not null)
            as bill_differs,
        min(usage_digest) filter (is_old) is distinct from min(usage_digest) filter (not is_old)
            as usage_differs,
        bool_or(is_old) <> bool_or(not is_old) as came_or_went
    from entries join machines using (month, machine) join latest using (month)
    left join newly_billed using (month, attempt_key)
    group by place, team_rules_changed, other_rules_changed, tags_changed, bill_changed
),
pots as (
    select
        pot, places.*,
        sum(units) filter (is_old) as old_units,
        sum(units) filter (not is_old) as new_units,
        sum(gpu_us) filter (is_old) / nullif(sum(gpu_us) filter (not is_old), 0) as hours_ratio,
        bool_and(cost_basis = 'bill') filter (not is_old) as is_billed,
        bool_or(cost_basis = 'rate_card') as has_rate_card,
        bool_or(cost_basis = 'bill') as has_bill
    from entries join places using (place)
    group by all
),
judged as (
    select
        *,
        case
            when bill_differs and (came_or_went or has_bill and (old_units + new_units) is null)
                then 'provider_bill'
            when came_or_went and has_bill and other_rules_changed then 'changed_rules'
            when usage_differs then 'late_usage'
            when bill_differs and (not other_rules_changed or not pot.is_priced)
                then 'provider_bill'
            when other_rules_changed then 'changed_rules'
            -- Evidence from elsewhere, such as the later run that makes this one a discarded trial.
            else 'late_usage'
        end as verdict_cause,
        case
            when has_rate_card and not has_bill
                then if(other_rules_changed, 'changed_rules', verdict_cause)
            when bill_differs or not has_bill then 'provider_bill'
            else verdict_cause
        end as price_cause,
        -- What the old rows would cost today. A bill sets a total, and a rate the cost of an hour.
        case
            when new_units is null or old_units = 0 or not pot.is_priced then old_units
            when is_billed then new_units
            else coalesce(round(new_units * hours_ratio)::hugeint, old_units)
        end as repriced_units
    from pots
),
-- Where one attempt's rows have one team a day, which is all but pooled machines with no id.
new_teams as (
    select place, coalesce(attempt_key, '') as holder, min(team) as new_team,
        min(team_rule) as new_rule
    from entries where not is_old group by all having count(distinct team) = 1
),
old_rows as (
    select
        pot, team, category, units, price_cause, verdict_cause,
        coalesce(new_team, team) as todays_team,
        coalesce(round(units * (repriced_units / nullif(old_units, 0)))::hugeint, units)
            as scaled_units,
        if(repriced_units = old_units, units, scaled_units) as repriced,
        case
            when tags_changed and 'tag' in (team_rule, new_rule)
                and concat(team_rule, new_rule) not like '%teams.rules%' then 'provider_bill'
            when team_rules_changed then 'changed_rules'
            when tags_changed then 'provider_bill'
            else 'late_usage'
        end as team_cause
    from entries
    join judged using (pot)
    left join new_teams on new_teams.place = entries.place and holder = coalesce(attempt_key, '')
    where is_old
),
moves as (
    select pot, category, unnest([
        {'team': team, 'cause': price_cause, 'units': repriced - units},
        {'team': team, 'cause': team_cause, 'units': -repriced},
        {'team': todays_team, 'cause': team_cause, 'units': repriced},
        {'team': todays_team, 'cause': verdict_cause, 'units': -repriced}
    ], recursive := true)
    from old_rows
    union all
    select pot, category, team, verdict_cause, units
    from entries join judged using (pot) where not is_old
)
select
    pot.place.month, team, category, pot.currency, pot.is_priced,
    -- No run or sample bears on these, though another month's bill may.
    if(cause = 'late_usage' and category in ('non_gpu', 'unused_commitment'), 'provider_bill', cause)
        as cause,
    sum(units) as units
from moves
group by all
