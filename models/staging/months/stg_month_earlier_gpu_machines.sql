-- Grain: one row per month and GPU machine of an earlier month that one of its lines may belong to.
-- Replaces: stg_earlier_gpu_machines
with machines as (
    select account, lower(resource_id) as machine_key, name_tag, lower(resource_name) as machine_name,
        min(used_in_ms) as first_used_ms
    from stg_bill_resources where is_gpu_use and resource_id is not null
    group by all
),
mentions as (
    select distinct month_of(used_in_ms) as build_month, used_in_ms, account,
        unnest([lower(resource_id), name_tag, machine_of_disk(lower(resource_id))]) as name
    from stg_bill_resources where not is_gpu_use
)
select distinct build_month, machine.account, machine_key, name_tag, machine_name
from (select *, unnest([machine_key, name_tag, machine_name]) as name from machines) as machine
join mentions using (name)
where first_used_ms < used_in_ms and machine.account is not distinct from mentions.account
