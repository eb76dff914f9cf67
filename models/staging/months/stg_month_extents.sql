-- Grain: one row per month, with the first and last moment of the runs that it follows, and of all
-- that it reads.
with runs as (
    select build_month, min(first_ms) as runs_first_ms, max(last_ms) as runs_last_ms
    from (
        select build_month, first_ms, last_ms from stg_month_hosts
        union all select build_month, first_ms, last_ms from stg_month_windows
    )
    group by all
)
select
    build_month, runs_first_ms, runs_last_ms,
    least(runs_first_ms, min(from_ms)) as first_ms,
    greatest(runs_last_ms, max(to_ms)) as last_ms
from runs join stg_month_bill_ranges using (build_month)
group by build_month, runs_first_ms, runs_last_ms
