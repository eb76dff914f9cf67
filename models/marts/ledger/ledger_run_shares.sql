-- Grain: one row per attempt that ran in the month or is in its ledger, with the month's share of
-- its cost. `runs` adds up the shares. `month` is the one that the attempt is published with.
-- Kept: for each month
with by_team as (
    select
        attempt_id, team, sum(gpu_us) as gpu_us, bool_and(gpu_us is not null) as are_hours_known,
        min(coalesce(currency, '')) filter (cost is not null) as first_currency,
        max(coalesce(currency, '')) filter (cost is not null) as last_currency,
        sum(cost) as cost,
        sum(cost) filter (is_waste) as waste_cost,
        sum(gpu_us) filter (is_waste) as waste_us,
        sum(gpu_us) filter (cost is null) as unpriced_us,
        sum(energy_uj) as energy_uj,
        sum(energy_uj) filter (is_waste) as waste_energy_uj,
        bool_or(category <> 'unobserved') as is_judged,
        max((gpu_us, dimension_values)) as largest_row
    from core_ledger as entry
    where attempt_id is not null
    group by attempt_id, team
),
booked as (
    select
        attempt_id,
        list({'gpu_us': gpu_us::bigint, 'team': team}) as booked_teams,
        sum(columns('^(gpu|waste|unpriced)_us$'))::bigint,
        sum(columns('^(waste_)?(cost|energy_uj)$')),
        bool_and(are_hours_known) as are_hours_known,
        min(first_currency) as first_currency,
        max(last_currency) as last_currency,
        bool_or(is_judged) as is_judged,
        max(largest_row)[2] as booked_values
    from by_team group by attempt_id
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
    if(month_start_ms(attempt.end_ms) > attempt.start_ms, across_months(), month_of(attempt.start_ms))
        as month,
    is_in_month(greatest(attempt.start_ms, attempt.end_ms - 1)) as is_last_share,
    coalesce(attempt.start_ms >= getvariable('widest_first_ms'), true) as is_seen_from_start,
    attempt.attempt_key, attempt.run_id, attempt.cluster, attempt.name, attempt."user",
    coalesce(alias.team, attempt.team, allocation.team, 'unowned') as own_team,
    attempt.experiment, attempt.sweep, attempt.kind, attempt.submitted_at, attempt.tracker_url,
    coalesce(attempt."partition", allocation."partition") as "partition",
    coalesce(attempt.qos, allocation.qos) as qos,
    epoch_ms(attempt.start_ms) as started_at,
    epoch_ms(attempt.end_ms) as ended_at,
    epoch_ms(greatest(attempt.checkpoint_ms, saved_ms, last_save_ms)) as last_checkpoint_at,
    last_step, total_steps, resumed_from_step, last_checkpoint_step, unit as step_unit,
    -- The steps describe only the last training, so after an earlier one the count is unknown.
    if(unit = 'step' and training_count = 1 and core_progress.earlier_kept_ms is null, nullif(greatest(
        last_step - coalesce(resumed_from_step, if(is_resumed is false, 0, first_step)), -1
    ), -1), null) as steps_done,
    steps_done::double * tokens_per_step as tokens_done,
    lost_work_basis, lost_work_evidence, epoch_ms(lost_from_ms) as lost_work_from,
    attempt.outcome, hosts,
    allocation.attempt_key as allocation_key,
    coalesce(gpus_held, attempt.gpu_count)::integer as gpu_count,
    gpu_model, mean_util_pct, peak_gpu_memory_mib, attempt.recorded_gpu_hours,
    coalesce(is_lost_work_assumed, false) as is_lost_work_assumed,
    dimension_map(coalesce(booked.booked_values, list_transform(label_set.dimension_values,
        lambda own, number: coalesce(own, outer_values[number])), outer_values, [])) as dimensions,
    booked.* exclude (attempt_id, booked_values)
from core_attempts as attempt
left join booked using (attempt_id)
left join held using (attempt_id)
left join usage using (attempt_id)
left join hosts using (attempt_id)
left join assumed using (attempt_id)
left join core_progress using (attempt_id)
left join core_losses using (attempt_id)
left join core_attempts as allocation on allocation.attempt_id = attempt.allocation_id
left join (select attempt_id as outer_id, booked_values as outer_values from booked)
    on outer_id = attempt.allocation_id
left join (select attempt_id as labelled_id, label_set_id from core_attempt_labels)
    on labelled_id = attempt.attempt_id
left join (from core_label_sets where source = 'run') as label_set on set_id = label_set_id
left join team_aliases as alias on alias.spelling = lower(coalesce(attempt.team, allocation.team))
where is_last_share or booked_teams is not null
