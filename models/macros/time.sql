-- Times are epoch milliseconds, and spans exclude their end.

create macro minute_ms() as 60000;
create macro hour_ms() as 3600000;
create macro day_ms() as 86400000;
create macro never_ms() as 1000000000000000;
create macro hour_us() as 3600000000;

-- Two machines' clocks may differ by this much, so smaller gaps and overlaps are ignored.
create macro clock_skew_ms() as 60000;

-- A run with no end is taken as lost once nothing has shown it for this long.
create macro longest_unseen_ms() as 90::bigint * day_ms();

-- The numbers of the UTC days that a span touches. An empty span touches its own day.
create macro days_of(start_ms, end_ms) as
    generate_series(start_ms // day_ms(), greatest(start_ms, end_ms - 1) // day_ms());

create macro date_of(day_number) as date '1970-01-01' + day_number::integer;

create macro overlap_ms(a_start, a_end, b_start, b_end) as
    greatest(0, least(a_end, b_end) - greatest(a_start, b_start));

create macro ms_in_day(start_ms, end_ms, day_number) as
    overlap_ms(start_ms, end_ms, day_number * day_ms(), (day_number + 1) * day_ms());

-- True if the sample was taken before the GPU last changed hands. It then describes the previous
-- workload, and must not count for this one.
create macro crosses_handover(read_at_ms, handover_ms) as coalesce(read_at_ms < handover_ms, false);

-- Caps a length at the largest threshold, so that a running job does not invalidate the cached
-- results of its earlier days.
create macro capped_length(length_ms) as least(length_ms, greatest(
    2 * getvariable('idle_ms'), getvariable('hung_ms'), getvariable('stalled_ms'),
    getvariable('no_traffic_ms'), getvariable('dormant_service_ms')
))::bigint;

create macro is_valid_on(day, valid_from, valid_to) as
    coalesce(day >= valid_from, true) and coalesce(day < valid_to, true);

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

create macro ms_in_month(start_ms, end_ms, month) as overlap_ms(start_ms, end_ms,
    epoch_ms((month || '-01')::timestamp), epoch_ms((month || '-01')::timestamp + interval 1 month));

create macro round_up(at_ms, unit_ms) as ceil(at_ms / unit_ms)::bigint * unit_ms;

-- The furthest that a time with no zone can be from UTC.
create macro widest_zone_ms() as 14 * hour_ms();

-- When a step was reached, on the line between the nearest of some sorted {step, at_ms} points.
create macro time_between(wanted, below, above) as coalesce(
    below.at_ms + ((above.at_ms - below.at_ms)::double * (wanted - below.step)
        / nullif(above.step - below.step, 0))::bigint,
    below.at_ms, above.at_ms);
create macro time_of_step(points, wanted) as time_between(wanted,
    list_last([point for point in points if point.step <= wanted]),
    list_first([point for point in points if point.step > wanted]));

-- Over the rows that are wanted and have a reading. Whole numbers, so that order does not matter.
create macro mean_power_w(is_wanted, power_w, length_ms) as
    sum(power_w * length_ms) filter (is_wanted) / sum(length_ms) filter (is_wanted and power_w > 0);

-- A server shows no counters while it loads its model or drains. That time still belongs to them.
create macro counter_slack_ms() as 15 * minute_ms();
