-- Kept: for each month
with doubts as (
    select
        coalesce(loss.allocation_id, attempt_id) as workload_id, loss.allocation_id is null as is_own,
        start_ms, end_ms, coalesce(lost_from_ms, end_ms) as lost_from_ms, unsaved_from_ms
    from core_losses as loss join core_attempts using (attempt_id)
    where unsaved_from_ms is not null
),
-- Of the time that was not booked as lost, the share that is not known to have been saved.
unsaved as (
    select workload_id as attempt_id, coalesce(
        max((lost_from_ms - unsaved_from_ms) / nullif(lost_from_ms - start_ms, 0)) filter (is_own),
        sum(lost_from_ms - unsaved_from_ms)
            / nullif(max(length_ms) - sum(end_ms - lost_from_ms), 0)
    ) as unsaved_share
    from doubts join core_workloads using (workload_id) group by workload_id
),
weighed as (
    select
        month, team, currency, category, is_waste, gpu_us, to_units(cost) as cost_units,
        case
            when not is_waste or confidence = 'estimated' then 0
            when reason = 'held_idle' then 1 - coalesce(brief_idle_share, 0)
            else 1
        end as low_share,
        case
            when is_waste then 1
            when reason = 'override' or category in ('headroom', 'overhead') then 0
            else least(1, greatest(0, unsaved_share)
                + if(reason = 'no_waste_found', coalesce(pause_share, 0), 0))
        end as high_share
    from core_ledger as entry
    left join unsaved using (attempt_id)
    left join (from ledger_waste_bounds join core_hosts using (host_id)) as bounds
        on date_of(bounds.day) = entry.day
        and bounds.host is not distinct from entry.host
        and bounds.attempt_id is not distinct from entry.attempt_id
    where category <> 'non_gpu'
)
select
    month, team, currency,
    from_units(sum(cost_units * to_share_units(low_share)) // units_per_gpu()) as low_cost,
    from_units(sum(cost_units * is_waste::integer)) as waste_cost,
    from_units(sum(cost_units * to_share_units(high_share)) // units_per_gpu()) as high_cost,
    sum(gpu_us::hugeint * to_share_units(low_share)) / units_per_gpu() / hour_us() as low_gpu_hours,
    sum(gpu_us * is_waste::integer) / hour_us() as waste_gpu_hours,
    sum(gpu_us::hugeint * to_share_units(high_share)) / units_per_gpu() / hour_us() as high_gpu_hours
from weighed
group by all
having bool_or(category not in ('unobserved', 'overhead'))
order by all
