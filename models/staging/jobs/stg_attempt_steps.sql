-- Grain: one row per kept step, save, resume and divergence of an attempt's last training.
with events as (
    select
        attempt_id, start_ms, end_ms, shift_ms, is_main, has_main_saves,
        unnest(events, recursive := true)
    from stg_attempt_trainings
    where is_main or has_main_saves
)
select
    attempt_id, kind, step,
    if(logged_ms is null, null, clamp(logged_ms + shift_ms, start_ms, end_ms)) as at_ms,
    pause_ms
from events
where if(kind = 'save', has_main_saves, is_main)
