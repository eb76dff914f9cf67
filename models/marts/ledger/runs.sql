-- An attempt is described by the month in which it ends, and costs what all its months booked.
-- Published: by month
with shares as (from ledger_run_shares where is_changed(month)),
split as (
    from shares
    where attempt_key in (select attempt_key from shares group by all having count(*) > 1)
),
sums as (
    select
        attempt_key,
        sum(columns('^(gpu|waste|unpriced)_us$'))::bigint,
        sum(columns('^(waste_)?(cost|energy_uj)$')),
        bool_and(are_hours_known) as are_hours_known,
        min(first_currency) as first_currency,
        max(last_currency) as last_currency,
        bool_or(is_judged) as is_judged,
        -- For a run so long that no month saw all of it.
        round(sum(mean_util_pct * gpu_us) / sum(gpu_us) filter (mean_util_pct is not null), 2)
            as overall_util_pct,
        max(peak_gpu_memory_mib) as overall_peak_mib
    from split group by attempt_key
),
teams as (
    select attempt_key, list({'gpu_us': gpu_us, 'team': team}) as booked_teams
    from (
        select attempt_key, team, sum(gpu_us)::bigint as gpu_us
        from (select attempt_key, unnest(booked_teams, recursive := true) from split) group by all
    )
    group by attempt_key
),
last_shares as (
    select * exclude (
        gpu_us, waste_us, unpriced_us, cost, waste_cost, are_hours_known, first_currency,
        last_currency, is_judged, booked_teams, energy_uj, waste_energy_uj
    )
    from split
    qualify row_number() over (partition by attempt_key order by is_last_share desc, ended_at desc) = 1
),
whole as (
    from shares anti join sums using (attempt_key)
    union all by name
    select * exclude (overall_util_pct, overall_peak_mib) replace (
        if(is_seen_from_start, mean_util_pct, overall_util_pct) as mean_util_pct,
        if(is_seen_from_start, peak_gpu_memory_mib, overall_peak_mib) as peak_gpu_memory_mib
    )
    from last_shares join sums using (attempt_key) left join teams using (attempt_key)
)
select
    * exclude (cost, waste_cost),
    coalesce(
        list_max(list_filter(booked_teams, lambda share: share.gpu_us is not null)).team,
        list_max(booked_teams).team, own_team
    ) as team,
    if(allocation_key is null,
        coalesce(if(are_hours_known, gpu_us / hour_us(), null), recorded_gpu_hours), null) as gpu_hours,
    -- Report zero waste only if some of the run was observed. Otherwise waste is NULL.
    if(is_judged, coalesce(waste_us, 0) / hour_us(), null) as waste_gpu_hours,
    if(booked_teams is null, null, coalesce(unpriced_us, 0) / hour_us()) as unpriced_gpu_hours,
    if(first_currency = last_currency, nullif(first_currency, ''), null) as currency,
    if(first_currency = last_currency, cost, null) as cost,
    if(first_currency = last_currency and is_judged, coalesce(waste_cost, 0), null) as waste_cost,
    unnest(energy_totals(energy_uj, waste_energy_uj, is_judged))
from whole
order by month, started_at, attempt_key
