with booked as (
    select
        attempt_id,
        count(distinct coalesce(currency, '')) filter (cost is not null) = 1 as has_one_currency,
        if(has_one_currency, max(currency), null) as currency,
        if(has_one_currency, sum(cost), null) as total_cost,
        if(has_one_currency, coalesce(sum(cost) filter (is_waste), 0), null) as waste_cost,
        if(count(gpu_us) = count(*), sum(gpu_us) / hour_us(), null) as booked_gpu_hours,
        coalesce(sum(gpu_us) filter (is_waste), 0) / hour_us() as waste_gpu_hours,
        coalesce(sum(gpu_us) filter (cost is null), 0) / hour_us() as unpriced_gpu_hours,
        -- Report zero waste only if some of the run was observed. Otherwise waste is NULL.
        bool_or(category <> 'unobserved') as is_judged
    from core_ledger
    where attempt_id is not null
    group by attempt_id
),
teams as (
    select attempt_id, arg_max(team, (gpu_us, team)) as booked_team
    from (select attempt_id, team, sum(gpu_us) as gpu_us from core_ledger group by all)
    group by attempt_id
),
held as (
    select attempt_id,
        sum(if(has_one_tenant, len(request.gpu_indices), request.gpu_count)) as gpus_held,
        min(gpu_model) as gpu_model
    from core_gpu_requests as request join core_hosts using (host_id) group by attempt_id
),
usage as (
    select
        workload_id as attempt_id,
        round(sum(round(mean_util_pct * 100)::bigint * observed_ms) / nullif(sum(observed_ms), 0))
            / 100 as mean_util_pct,
        max(peak_memory_mib) as peak_gpu_memory_mib
    from core_gpu_profiles group by workload_id
),
hosts as (
    select attempt_id, list_sort(list(host) filter (host is not null)) as hosts
    from stg_attempt_hosts group by attempt_id
),
assumed as (
    select distinct attempt_id, true as is_lost_work_assumed from core_lost_work where is_assumed
)
select
    attempt.attempt_key, attempt.run_id, attempt.cluster, attempt.name, attempt."user",
    coalesce(booked_team, alias.team, attempt.team, allocation.team, 'unowned') as team,
    attempt.experiment, attempt.sweep, attempt.kind, attempt.submitted_at,
    epoch_ms(attempt.start_ms) as started_at,
    epoch_ms(attempt.end_ms) as ended_at,
    epoch_ms(attempt.checkpoint_ms) as last_checkpoint_at,
    attempt.outcome, hosts,
    allocation.attempt_key as allocation_key,
    coalesce(gpus_held, attempt.gpu_count) as gpu_count,
    gpu_model, mean_util_pct, peak_gpu_memory_mib,
    if(attempt.allocation_id is null, coalesce(booked_gpu_hours, attempt.recorded_gpu_hours), null)
        as gpu_hours,
    if(is_judged, waste_gpu_hours, null) as waste_gpu_hours,
    unpriced_gpu_hours,
    total_cost as cost,
    if(is_judged, waste_cost, null) as waste_cost,
    currency,
    coalesce(is_lost_work_assumed, false) as is_lost_work_assumed
from core_attempts as attempt
left join booked using (attempt_id)
left join teams using (attempt_id)
left join held using (attempt_id)
left join usage using (attempt_id)
left join hosts using (attempt_id)
left join assumed using (attempt_id)
left join core_attempts as allocation on allocation.attempt_id = attempt.allocation_id
left join team_aliases as alias on alias.spelling = lower(coalesce(attempt.team, allocation.team))
order by started_at, attempt.attempt_key
