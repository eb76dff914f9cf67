-- Grain: one row per notice about job records that could not be used in full.
select
    'unread_request' as kind, request as subject,
    format('The share of a GPU that this is could not be read for {:,} of the jobs, such as {} on '
        || '{}. Meanwhile the free GPUs of their hosts are unobserved, not idle.',
        count(distinct run_id), min(run_id), arg_min(host, (run_id, host))
    ) || if(request in ('gres/shard', 'gres/mps'), ' Load the output of `scontrol show nodes`.', '')
        as message,
    true as is_warning
from stg_unread_requests
where request is not null
group by request

union all
select
    'left_running', run_id,
    'It is listed as running, but nothing has shown it for over 90 days, so it was cut short. '
    || 'Load a record of its end.',
    true
from stg_dated_records
where (run_id, started_at) in (
    select (run_id, started_at) from attempt_records
    semi join (from stg_open_ends where observed_ms is null) using (source_id, started_at)
    where ended_at is null
)
group by run_id, started_at
having count(ended_at) = 0
