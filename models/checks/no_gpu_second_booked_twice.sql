-- The workloads' shares of a GPU must never add up to more than one.
with changes as (
    select host, gpu_index, moment, sum(change) as change
    from (
        select host, gpu_index, unnest([started_at, ended_at]) as moment,
            unnest([share, -share]) as change
        from gpu_timeline where host is not null
    )
    group by all
)
select host, gpu_index, moment,
    round(sum(change) over (partition by host, gpu_index order by moment), 3) as booked_share
from changes
qualify booked_share > 1
