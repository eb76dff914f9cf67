-- Grain: the ledger's rows for 35 days, without those that would distort a comparison of weeks.
-- `value` is GPU-hours at the machine's mean rate, so that a price change does not alter shares.
-- With a $dimension, its values take the place of teams.
with lapsed_overrides as (select override_number from overrides where expires <= $last_day),
windowed as (
    select
        day - $first_day as day_number, team_rule, entry.run_id, cost_basis,
        if($dimension::varchar is null, entry.team, entry.dimensions[$dimension]) as team,
        entry.currency, entry.cost, entry.gpu_hours,
        coalesce(resource_id, host, provider, '') as machine,
        coalesce(host, resource_id) as machine_name,
        entry.attempt_key is not null as is_held,
        coalesce(run."user", machine) as actor,
        coalesce(found_category, category) as found,
        list_contains($shown_by_records, found) as is_lost_work,
        list_contains($shown_by_bill, found) as is_from_bill,
        case
            -- The run had not ended by the cutoff, so its lost work was not yet known.
            when is_lost_work and run.ended_at > $cutoff then null
            -- An override that starts or expires must not look like a change in waste.
            when found = category or override_number in (from lapsed_overrides) then found
        end as counted_as
    from ledger as entry left join runs as run using (attempt_key)
    where day between $first_day and $last_day
        and (is_from_bill or entry.gpu_hours is distinct from 0)
),
machines as (
    select
        machine, min(day_number) as first_seen, max(day_number) as last_seen,
        min(day_number) filter (is_held) as first_held,
        bool_or(cost_basis in ('bill', 'estimate')) as is_rented
    from windowed group by machine
),
rates as (
    select machine, currency, sum(cost)::double / sum(gpu_hours) as rate
    from windowed where gpu_hours > 0 and cost is not null
    group by all having rate > 0
),
valued as (
    select
        windowed.* exclude (currency), machines.* exclude (machine),
        cost is not null or rate is not null as is_priced,
        coalesce(windowed.currency, rates.currency) as currency,
        coalesce(nullif(gpu_hours, 0) * rate, cost::double, gpu_hours) as value
    from windowed join machines using (machine)
    left join (
        from rates qualify count(*) over (partition by machine) = 1
    ) as rates using (machine)
    -- Where a dated rule moves spend between teams, it is left out for both.
    where actor not in (select actor from windowed where list_contains($dated_rules, team_rule))
        -- Leave out machines whose job records began two weeks or more after they did.
        and coalesce(first_held - first_seen < 14, true)
)
select day_number, team, is_priced, currency, hash(team, is_priced, currency) as payer,
    hash(machine) as machine, machine_name, run_id, is_held, found, is_lost_work, is_from_bill,
    counted_as, value
from valued
where value > 0 and team is not null
-- With no bill, a host enters the ledger when its data does. If the team's hosts are long-lived,
-- a new one only means better coverage, so leave it out. If they come and go, keep it.
qualify is_rented or first_seen < 14 or coalesce(
    sum(value) filter (day_number < 28 and last_seen < 28) over (partition by team)
        > sum(value) filter (day_number < 28) over (partition by team) / 2, false)
