-- Helpers for the models and readers. Times are epoch milliseconds, and spans exclude their end.

create macro minute_ms() as 60000;
create macro hour_ms() as 3600000;
create macro day_ms() as 86400000;
create macro never_ms() as 1000000000000000;
create macro hour_us() as 3600000000;

-- Two machines' clocks may disagree by this much without it meaning anything.
create macro clock_skew_ms() as 60000;

-- The numbers of the UTC days that a span touches. An empty span touches its own day.
create macro days_of(start_ms, end_ms) as
    generate_series(start_ms // day_ms(), greatest(start_ms, end_ms - 1) // day_ms());

create macro date_of(day_number) as date '1970-01-01' + day_number::integer;

create macro overlap_ms(a_start, a_end, b_start, b_end) as
    greatest(0, least(a_end, b_end) - greatest(a_start, b_start));

create macro ms_in_day(start_ms, end_ms, day_number) as
    overlap_ms(start_ms, end_ms, day_number * day_ms(), (day_number + 1) * day_ms());

-- One integer for a GPU, since joins and sorts on it are the bulk of a build.
create macro gpu_id_of(host_id, gpu_index) as host_id::bigint * 1048576 + gpu_index;

-- A MIG slice is sliced as if it were one more GPU of its host, with this index.
create macro lane_of(gpu_index, mig_slice) as
    gpu_index::integer + 1024 * (1 + try_cast(mig_slice as utinyint)::integer);
create macro is_lane(gpu_index) as gpu_index >= 1024;

-- A scheduler's record is an allocation, which bears the cost of the runs inside it.
create macro is_scheduler(origin) as origin in ('slurm', 'kubernetes');

-- DuckDB divides decimals as floats, so money is split as whole units of 1e-12.
create macro to_units(amount) as (amount * 1000000000000)::hugeint;
create macro from_units(units) as (units::decimal(38, 0) * 0.000000000001)::decimal(38, 12);

-- A row's part of `total`. Rounding the running total, not each part, leaves no remainder.
create macro part_of(total, weight, running_weight, total_weight) as
    total::hugeint * running_weight // total_weight
    - total::hugeint * (running_weight - weight) // total_weight;

-- Shares of a GPU are added as whole parts, since a sum of floats depends on its order.
-- Sevenths, quarters and percents all divide this evenly.
create macro parts_per_gpu() as 840000;
create macro to_parts(share) as round(share * parts_per_gpu())::bigint;

-- A sample never counts across the edge of a run on its own GPU.
create macro crosses_handover(read_at_ms, handover_ms) as coalesce(read_at_ms < handover_ms, false);

-- A length up to where it no longer changes a verdict, so that the days of a long one settle.
create macro long_enough(length_ms) as least(length_ms, greatest(
    2 * getvariable('idle_ms'), getvariable('hung_ms'), getvariable('stalled_ms'),
    getvariable('dormant_service_ms')
))::bigint;

-- No patterns means no condition.
create macro fits(value, patterns) as
    len(patterns) = 0
    or coalesce(list_bool_or([lower(value) glob lower(pattern) for pattern in patterns]), false);

create macro is_valid_on(day, valid_from, valid_to) as
    coalesce(day >= valid_from, true) and coalesce(day < valid_to, true);

create macro is_overridden(entry, rule) as
    is_valid_on(date_of(entry.day), rule.valid_from, rule.expires)
    and entry.category not in ('overhead', 'non_gpu') and fits(entry.category, rule.only_categories)
    and (fits(entry.run_id, rule.run_id) or list_contains(rule.run_id, entry.attempt_key))
    and fits(entry.name, rule.job_name) and fits(entry.experiment, rule.experiment)
    and fits(entry."user", rule."user") and fits(entry.team, rule.team)
    and fits(entry.host, rule.host) and fits(entry.resource_id, rule.resource_id);

create macro words(text) as trim(regexp_replace(lower(text), '[^a-z0-9]+', ' ', 'g'));

create macro tag_key(key) as regexp_replace(lower(trim(key)), '[^\pL\pN]+', '_', 'g');

-- A host name without its domain. An IP address stays whole.
create macro short_name(name) as
    if(regexp_full_match(name, '[\d.]+'), name, split_part(lower(name), '.', 1));

create macro is_waste(category) as category in (
    'oom_retry', 'over_provisioning', 'idle', 'ablation_tax', 'interrupted', 'unused_commitment'
);

-- Joins the spans of each key that overlap or lie at most `gap_ms` apart.
create macro join_spans(spans, gap_ms) as table
    with longest as (
        select key, start_ms, max(end_ms) as end_ms from query_table(spans) group by key, start_ms
    ),
    marked as (
        select *, start_ms > gap_ms + max(end_ms) over (
            partition by key order by start_ms
            rows between unbounded preceding and 1 preceding
        ) as is_break
        from longest
    ),
    numbered as (
        select *, count(*) filter (is_break) over (partition by key order by start_ms) as island
        from marked
    )
    select key, min(start_ms) as start_ms, max(end_ms) as end_ms from numbered group by key, island;

-- What every monthly mart reports. Waste is NULL, not 0, where nothing could be judged.
create macro monthly_totals(category, is_waste, cost_basis, gpu_us, cost) as {
    'gpu_hours': sum(gpu_us) / hour_us(),
    'waste_gpu_hours': if(bool_or(category not in ('unobserved', 'overhead')),
        coalesce(sum(gpu_us) filter (is_waste), 0) / hour_us(), null),
    'cost': sum(cost),
    'estimated_cost': sum(if(cost_basis = 'bill', 0, cost)),
    'waste_cost': if(bool_or(category not in ('unobserved', 'overhead')),
        sum(if(is_waste, 1, 0) * cost), null),
    'unobserved_cost': sum(if(category = 'unobserved', 1, 0) * cost)
};

-- Stands in for the id of a savings plan that the bill does not name.
create macro all_plans_of(provider, kind) as if(kind = 'savings_plan', 'plans of ' || provider, null);
