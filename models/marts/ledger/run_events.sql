-- Kept: for each month
-- Published: by month
select
    month_of(greatest(start_ms, end_ms - 1)) as month, attempt_key, event.kind, step, epoch_ms(at_ms) as logged_at
from core_progress
join stg_attempt_steps as event on event.attempt_id = logged_id
join core_attempts as attempt on attempt.attempt_id = core_progress.attempt_id
where is_in_month(greatest(start_ms, end_ms - 1)) and at_ms is not null
group by all
order by attempt_key, logged_at
