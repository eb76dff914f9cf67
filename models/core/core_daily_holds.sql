-- Grain: one row per hold and day. A hold that ended shortly before a day is listed for it too,
-- since a reading from before that handover must not count after it.
-- end_ms goes no further than just past the day, so that a day's rows settle while a run goes on.
-- Empty without: core_holds
select
    day, holder_id, host_id, gpu_id, share, is_inferred, is_service, start_ms,
    least(hold.end_ms, (day + 1) * day_ms() + 1) as end_ms,
    holder_id in (select holder_id from core_hold_readings where is_mig) as has_mig_readings
from (select *, unnest(days_of(start_ms, end_ms + 2 * hour_ms())) as day from core_holds) as hold
join core_holders using (holder_id)
