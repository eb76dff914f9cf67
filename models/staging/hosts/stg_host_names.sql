-- Grain: one row per spelling of a host name, with the one name that the ledger uses for it.
-- A name is an alias of another name that was on all of the same machines, provided that those
-- machines ran one after another. A name with dates in the hosts file is never an alias.
with groups as (
    select unnest(match_keys_of(lower(resource_id), resource_name)) as resource_key
    from stg_bill_resources
    where is_gpu_use and (bills_several_machines or is_machine_group(lower(resource_id)))
),
matches as (
    -- The hosts behind a resource that bills several machines are not one another's aliases.
    select * from stg_host_records anti join groups using (resource_key)
    where not is_machine_group(resource_key)
    window same_name as (partition by name_key)
    -- Ignore the cloud's inventory for a name that a better source has matched.
    qualify (priority <= 2 or min(priority) over same_name > 2)
        and bool_and(is_observed or start_ms = 0 and end_ms = never_ms()) over same_name
),
lifetimes as (
    select resource_key, min(start_ms) as start_ms, max(end_ms) as end_ms from matches group by all
),
pairs as (
    select *,
        count(*) over (partition by name_key) as machines,
        -- A machine is still listed for some minutes after its successor has taken its name.
        coalesce(lead(start_ms) over (partition by name_key order by start_ms, resource_key)
            < end_ms - 10 * minute_ms(), false) as overlaps_next
    from (select distinct name_key, resource_key from matches) join lifetimes using (resource_key)
),
serial_pairs as (from pairs qualify not bool_or(overlaps_next) over (partition by name_key)),
families as (
    select name_key, first(wider_key order by wider_machines desc, wider_key) as family_key
    from (
        select own.name_key, wider.name_key as wider_key, wider.machines as wider_machines
        from pairs as own join serial_pairs as wider using (resource_key)
        group by own.name_key, own.machines, wider.name_key, wider.machines
        having count(*) = own.machines
    )
    group by name_key
)
select
    name, name_key, first_ms, last_ms,
    first(name) over (partition by coalesce(family_key, name_key) order by priority, name) as host
from stg_host_spellings left join families using (name_key)
