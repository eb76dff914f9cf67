-- Grain: one row per day and stretch of work on a host with no run records.
-- Runs: by host
with work as (
    select {'host_id': host_id, 'day': day} as key, start_ms, end_ms
    from core_slices where not has_runs and signal not in ('quiet', 'blank')
)
select key.host_id, key.day, start_ms, end_ms from join_spans(work, getvariable('work_gap_ms') - 1)
