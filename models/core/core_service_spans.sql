-- Grain: one row per day and unbroken span in which a service worked on any GPU, where gpu_id is
-- NULL; and one per piece in which one of its GPUs did nothing.
-- Runs: by day
-- Empty without: core_held_pieces
with pieces as (from core_held_pieces where is_service and signal is not null),
work as (
    select {'holder_id': holder_id, 'day': day} as key, start_ms, end_ms
    from pieces where quiet_share < 1
)
select day, holder_id, gpu_id, start_ms, end_ms from pieces where quiet_share >= 1
union all
select key.day, key.holder_id, null, start_ms, end_ms from join_spans(work, 0)
