-- Grain: one row per polled machine and span with one set of tags.
-- Promise: a machine's spans cover all time. Tags apply from the poll that first saw them, or from
-- the launch if there was one since the previous poll. The first set also applies to all earlier
-- time.
with polls as (
    select lower(resource_id) as resource_key, epoch_ms(observed_at) as seen_ms,
        max(tags) as polled_tags, epoch_ms(max(launched_at)) as launched_ms
    from (
        select *, is_running or tags <> '{}' as shows_tags from instance_records
        -- A terminated machine may be listed without its tags. That counts only if it is all there is.
        qualify shows_tags or not bool_or(shows_tags) over (partition by lower(resource_id))
    )
    group by all
),
changes as (
    select *, if(launched_ms > lag(seen_ms) over by_time, least(launched_ms, seen_ms), seen_ms)
        as changed_ms
    from polls
    window by_time as (partition by resource_key order by seen_ms)
    qualify polled_tags is distinct from lag(polled_tags) over by_time
)
select
    resource_key, polled_tags, nullif(trim(polled_tags ->> 'Name'), '') as polled_name_tag,
    if(row_number() over by_time = 1, 0, changed_ms) as start_ms,
    lead(changed_ms, 1, never_ms()) over by_time as end_ms
from changes
window by_time as (partition by resource_key order by seen_ms)
