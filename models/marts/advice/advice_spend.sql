-- Grain: the ledger's GPU spend by month, with the one action, if any, that may claim each row.
-- Promise: a row has one `kind` at most, and that is why savings never overlap.
with booked as (
    select
        -- Advice follows the month of use, whichever invoice the money is on.
        coalesce(build_month(), month) as month,
        provider, resource_id, host, attempt_id, run_id, team, category, reason, cost_basis,
        currency, is_cash, purchase_option, instance_type, gpu_model,
        min(day) as first_day, max(day) as last_day,
        sum(gpu_us) as gpu_us, sum(cost) as cost,
        -- What the bill would fall by, where on-demand work would take a discount over.
        sum(if(on_demand_ratio is null, cost, times(cost, on_demand_ratio))) as avoidable_cost
    from core_ledger where category <> 'non_gpu'
    group by all
),
-- A line that crosses a month's end is booked whole in the month that it starts in. Five weekly lines
-- are not one month's spend, so they are scaled to the machine's hours within the month.
month_shares as (
    select month, provider, resource_id,
        sum(billed_ms * (ms_in_month(start_ms, end_ms, month) / (end_ms - start_ms)))
            / nullif(sum(billed_ms) filter (month_of(start_ms) = month), 0) as month_share
    from core_billed_periods, (select distinct month from booked)
    where end_ms > start_ms and ms_in_month(start_ms, end_ms, month) > 0
    group by all
    having bool_or(ms_in_month(start_ms, end_ms, month) < end_ms - start_ms) and month_share > 0
),
spend as (
    select booked.* replace (
        coalesce(round(gpu_us * month_share)::hugeint, gpu_us) as gpu_us,
        coalesce(times(cost, month_share), cost) as cost,
        coalesce(times(avoidable_cost, month_share), avoidable_cost) as avoidable_cost
    )
    from booked
    left join month_shares as share on share.month = booked.month
        and share.provider = if(cost_basis = 'bill' and gpu_us > 0, booked.provider, null)
        and share.resource_id is not distinct from booked.resource_id
),
schedulers as (
    select host, min(origin) as scheduler
    from booked join core_attempts using (attempt_id) where is_scheduler(origin)
    group by host
),
lifetimes as (
    select (provider, coalesce(host, resource_id)) as same_machine,
        max(last_day) - min(first_day) as machine_days
    from spend group by all
),
sizes as (
    select *, has_cheaper_machine and (has_machine_to_itself or saved_share > 0) as is_moved
    from core_oversized where held_gpus > working_gpus or saved_share > 0
),
-- A machine with no run records must suit the most demanding of its stretches of work.
host_sizes as (
    select * from sizes where workload_id < 0
    qualify row_number() over (
        partition by host order by is_moved, new_per_hour desc, peak_memory_mib desc, workload_id
    ) = 1
),
described as (
    select
        spend.*, attempt.kind as run_kind, place.region,
        coalesce(is_scheduled, false) as is_scheduled, scheduler,
        coalesce(spend.host, spend.resource_id) as machine,
        coalesce(spend.instance_type, spend.gpu_model, 'GPU') as machine_type,
        place.gpu_count as machine_gpus,
        if(spend.attempt_id is null, host_sizes, sizes) as size,
        failures, last_failure
    from spend
    left join core_attempts as attempt using (attempt_id)
    left join advice_oom_chains using (attempt_id)
    left join core_hosts using (host)
    left join schedulers using (host)
    left join sizes on sizes.workload_id = spend.attempt_id
    left join host_sizes on host_sizes.host = spend.host
    left join core_machine_regions as place on place.provider = spend.provider
        and place.resource_id is not distinct from spend.resource_id
        and place.instance_type is not distinct from spend.instance_type
)
select
    described.*,
    case
        when reason = 'override' then null
        when category = 'idle' and run_kind = 'interactive' then 'idle_notebook'
        when category = 'oom_retry' and coalesce(failures, 0) = 0 then null
        else advice_kind(category, reason)
    end as kind,
    -- What tells a team's actions of one kind apart, and finds each again next month.
    case kind
        when 'right_size' then concat(machine_type, '>', size.has_machine_to_itself,
            if(size.is_moved, size.new_instance_type, null))
        -- A cluster's nodes, and machines that come and go, are advised on together.
        when 'idle_machine' then if(
            is_scheduled or machine_days < 2 and machine not in (select host from stg_host_history),
            concat(machine_type, is_scheduled), machine
        )
        when 'repeated_oom' then reason
        else ''
    end as subject
from described left join lifetimes on same_machine is not distinct from (provider, machine)
