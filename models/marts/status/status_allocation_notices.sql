-- Grain: one row per cluster with allocated time that its hosts had no room for.
-- Kept: for each month
select
    'unplaced_time' as kind, coalesce(cluster, min(host)) as subject,
    format('{:,.1f} GPU-hours of its jobs{} could not be placed, since its records give hosts such '
        || 'as {} more GPUs than they have. Check their GPU counts, and look for jobs that are '
        || 'wrongly listed as running.',
        sum(recorded_us - booked_us) / hour_us(), coalesce(' in ' || build_month(), ''),
        arg_max(host, (recorded_us - booked_us, host))
    ) as message,
    true as is_warning
from core_allocated_time
-- One pod may start a little before another is seen to end.
where recorded_us - booked_us > greatest(recorded_us / 100, 2 * minute_ms() * 1000)
group by cluster
having sum(recorded_us - booked_us) >= hour_us() / 10
