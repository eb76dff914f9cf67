-- Grain: one row per closed month, team, category, currency and cause.
-- Promise: the causes add up to today's ledger less the snapshot, exactly.
-- Each machine's day is moved from the snapshot to today in three steps, each with its own cause:
-- first the price changes, then the team, then the verdict.
with latest as (from close_changed_months),
entries as (
    select
        *,
        not is_old as is_new,
        {'month': month, 'machine': machine, 'day': day, 'currency': currency,
            'is_priced': cost is not null} as machine_day,
        coalesce(attempt_key, '') as workload,
        -- Hours with no price are restated as hours.
        coalesce(to_units(cost), gpu_us::hugeint, 0) as units
    from (
        select *, true as is_old from closed_entries semi join latest using (month, revision)
        union all by name
        select *, false as is_old from close_current_entries
    )
),
machines as (
    select month, machine,
        min(bill_digest) filter (is_old) is distinct from min(bill_digest) filter (is_new)
            as bill_changed,
        min(tags_digest) filter (is_old) is distinct from min(tags_digest) filter (is_new)
            as tags_changed
    from entries group by all
),
-- Runs that moved to a newly billed machine from a host with no price, or with a rate card.
newly_billed as (
    select distinct month, attempt_key, true as is_newly_billed
    from entries join machines using (month, machine)
    where is_new and bill_changed
),
machine_days as (
    select
        machine_day, month, bill_changed, tags_changed,
        sum(units) filter (is_old) as old_units,
        sum(units) filter (is_new) as new_units,
        sum(gpu_us) filter (is_old) / nullif(sum(gpu_us) filter (is_new), 0) as hours_ratio,
        bool_and(cost_basis = 'bill') filter (is_new) as is_billed,
        bool_and(cost_basis in ('rate_card', 'none')) as is_off_the_bill,
        bool_or(is_newly_billed) as has_newly_billed_runs,
        abs(coalesce(max(sampled_gpu_hours) filter (is_old), 0)
            - coalesce(max(sampled_gpu_hours) filter (is_new), 0)) > 0.01 as samples_changed,
        sum(distinct md5_number_lower(attempt_key || run_digest)) filter (is_old) is distinct from
            sum(distinct md5_number_lower(attempt_key || run_digest)) filter (is_new)
            as runs_changed
    from entries
    join machines using (month, machine)
    left join newly_billed using (month, attempt_key)
    group by machine_day, month, bill_changed, tags_changed
),
repriced as (
    select
        *,
        if(is_off_the_bill, 'changed_rules', 'provider_bill') as price_cause,
        -- Scales the old rows to today's price. A bill fixes the total, while a rate fixes the cost
        -- per hour.
        case
            when not machine_day.is_priced then 1
            when is_billed then new_units / nullif(old_units, 0)
            else new_units * hours_ratio / nullif(old_units, 0)
        end as price_ratio,
        -- The cause of a day that appeared or vanished entirely: its bill or its price. NULL means
        -- that the usage decides, below.
        case
            when old_units <> 0 and new_units is not null then null
            when bill_changed or new_units is null and has_newly_billed_runs then 'provider_bill'
            when other_rules_changed and count(*)
                over (partition by month, machine_day.machine, machine_day.day)
                > 1 then 'changed_rules'
        end as whole_cause
    from machine_days join latest using (month)
),
workloads as (
    select
        machine_day, workload,
        -- A workload has several teams only on machines with no resource id, which are pooled.
        if(count(distinct team) filter (is_new) = 1, min(team) filter (is_new), null) as new_team,
        min(team_rule) filter (is_new) as new_rule,
        min(run_digest) filter (is_old) is distinct from min(run_digest) filter (is_new)
            as record_changed,
        abs(coalesce(sum(if(is_new, gpu_us, -gpu_us)) filter (category <> 'unobserved'), 0)) > 1e6
            as judged_hours_changed
    from entries group by all
),
steps as (
    select
        machine_day, team, category, is_old, units, price_cause,
        coalesce(new_team, team) as todays_team,
        if(coalesce(price_ratio, 1) = 1, units, round(units * price_ratio)::hugeint)
            as todays_units,
        case
            when tags_changed and 'tag' in (team_rule, new_rule)
                and concat(team_rule, new_rule) not like '%teams.rules%' then 'provider_bill'
            when team_rules_changed then 'changed_rules'
            when tags_changed then 'provider_bill'
            else 'late_usage'
        end as team_cause,
        case
            when whole_cause is not null then whole_cause
            when (samples_changed or runs_changed)
                and (record_changed or judged_hours_changed or workload = '') then 'late_usage'
            when other_rules_changed then 'changed_rules'
            when bill_changed and (old_units <> new_units or hours_ratio <> 1) then 'provider_bill'
            -- Runs and samples cannot change these categories, but another month's bill can.
            when category in ('non_gpu', 'unused_commitment') then 'provider_bill'
            -- Evidence from another day or host, such as a later run that makes this one a
            -- discarded trial.
            else 'late_usage'
        end as verdict_cause
    from entries join repriced using (machine_day) join workloads using (machine_day, workload)
),
moves as (
    select machine_day, category, unnest([
        {'team': team, 'cause': price_cause, 'units': todays_units - units},
        {'team': team, 'cause': team_cause, 'units': -todays_units},
        {'team': todays_team, 'cause': team_cause, 'units': todays_units},
        {'team': todays_team, 'cause': verdict_cause, 'units': -todays_units}
    ], recursive := true)
    from steps where is_old
    union all
    select machine_day, category, team, verdict_cause, units from steps where not is_old
)
select
    month, team, category, machine_day.currency, machine_day.is_priced,
    -- Name a cause only if an input of that kind really changed.
    case
        when moves.cause = 'provider_bill' and any_bill_changed
            or moves.cause = 'late_usage' and any_usage_changed then moves.cause
        when team_rules_changed or other_rules_changed then 'changed_rules'
        when any_bill_changed then 'provider_bill'
        when any_usage_changed then 'late_usage'
        else 'changed_rules'
    end as cause,
    sum(units) as units
from moves join latest on latest.month = machine_day.month
group by all
