-- Grain: one row per host and span in which a GPU with no job on it was not simply free.
-- Promise: the spans of one host never overlap.
-- is_absent: nothing shows that the host was in its cluster. is_unread: it ran a job whose GPUs
-- could not be read.
with evidence as (
    select host, min(first_ms) as first_ms, max(last_ms) as last_ms
    from stg_host_months where host is not null group by host
),
listings as (
    select names.host, cluster, epoch_ms(max(valid_to)) as listed_ms
    from host_records as record join stg_host_names as names on names.name = record.host
    where origin = 'slurm' and valid_to is not null
    group by all
),
removed as (
    select host from listings
    qualify listed_ms < max(listed_ms) over (partition by cluster)
        and listed_ms = max(listed_ms) over (partition by host)
),
reports as (
    select host, cluster, state, reserved_for, start_ms, end_ms from stg_node_states
    union all by name
    select host, 'unread' as state, start_ms, end_ms from stg_unread_requests
    union all by name
    select host, 'absent' as state, 0 as start_ms, first_ms as end_ms from evidence
    union all by name
    select host, 'absent' as state, last_ms as start_ms, never_ms() as end_ms
    from evidence semi join removed using (host)
),
keyed as (
    select {'host': host, 'cluster': cluster, 'state': state, 'reserved_for': reserved_for} as key,
        start_ms, end_ms
    from reports where end_ms > start_ms
),
spans as (select unnest(key), start_ms, end_ms from join_spans(keyed, 0)),
pieces as (
    select host, at_ms as from_ms, lead(at_ms) over (partition by host order by at_ms) as to_ms
    from (select distinct host, unnest([start_ms, end_ms]) as at_ms from spans)
),
stated as (
    select
        pieces.host, from_ms as start_ms, to_ms as end_ms, max(cluster) as cluster,
        bool_or(state = 'absent') as is_absent,
        bool_or(state = 'unread') as is_unread,
        ['node_down', 'drained', 'reserved'][
            min(list_position(['node_down', 'drained', 'reserved'], state))
        ] as first_state,
        min(reserved_for) as first_team
    from pieces join spans on spans.host = pieces.host and start_ms <= from_ms and from_ms < end_ms
    group by pieces.host, from_ms, to_ms
)
select
    * exclude (first_state, first_team),
    if(is_unread, null, first_state) as state,
    if(state = 'reserved', first_team, null) as reserved_for
from stated
