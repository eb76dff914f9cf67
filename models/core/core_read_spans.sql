-- Grain: one row per day, host and unbroken span of its slices, with tails apart from the rest.
-- Runs: by day
-- Empty without: core_readings
with spans as (
    select {'host': host, 'day': day, 'is_tail': is_tail} as key, start_ms, end_ms
    from (
        select distinct host, day, is_tail, start_ms, end_ms
        from core_readings where not is_lane(gpu_index)
    )
)
select key.host, key.day, key.is_tail, start_ms, end_ms from join_spans(spans, 0)
