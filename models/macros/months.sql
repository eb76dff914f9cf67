-- A build works on one month of use at a time. With no month set, all of history is that month.

create macro build_month() as getvariable('build_month')::varchar;

-- A month also sees its neighbours' rows. It keeps those that this is true of.
create macro is_in_month(at_ms) as coalesce(
    at_ms >= getvariable('month_start_ms') and at_ms < getvariable('month_end_ms'), true);

create macro month_of(at_ms) as strftime(make_timestamp_ms(at_ms), '%Y-%m');
create macro month_start_ms(at_ms) as epoch_ms(date_trunc('month', make_timestamp_ms(at_ms))::timestamp);
create macro day_start_ms(at_ms) as at_ms // day_ms() * day_ms();

-- The furthest that a month looks past its end, and that it follows a run in either direction.
create macro horizon_ms() as 31::bigint * day_ms();

-- Times outside a month's window are cut to it, so that later data leaves its inputs unchanged.
create macro clamp(at_ms, first_ms, last_ms) as least(greatest(at_ms, first_ms), last_ms);

-- Of the neighbouring months' lines, the long ones are left out unless they are usage that runs
-- into the window. A month-long discount or tax grows daily, and would land on a few days.
create macro is_window_line(start_ms, end_ms, charge_type, month) as
    start_ms < month.last_ms and case
        when start_ms < month.first_ms then end_ms > month.first_ms and charge_type like '%Usage'
        when start_ms < month.end_ms then true
        else end_ms <= month.last_ms
    end;

-- A run that crosses a month's end is published apart from both months.
create macro across_months() as 'across months';

-- True of the months that this build publishes. With none set, it publishes all.
create macro is_changed(month) as
    coalesce(list_contains(getvariable('changed_months')::varchar[], month), true);
