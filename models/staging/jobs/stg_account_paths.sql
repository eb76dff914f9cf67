-- Grain: one row per cluster, Slurm account and span in which it had one place in the account tree.
-- The first listing also holds for the time before it. A saved listing has no date, so the one
-- loaded last holds for all time, unless the tree is collected too.
with used as (
    select distinct cluster, team
    from (
        select cluster, team from attempt_records where origin = 'slurm'
        union all select cluster, team from node_states
    )
    where exists (from account_records)
),
listings as (
    select used.*, array_to_string(lineage, '/') as account_path, epoch_ms(seen_at) as seen_ms
    from used
    join account_records as listed
        on listed.account = used.team and coalesce(listed.cluster = used.cluster, true)
    join sources using (source_id)
    qualify row_number() over (
            partition by used.cluster, used.team, seen_at order by ingest_number desc, lineage
        ) = 1
        and (seen_at is not null or count(seen_at) over (partition by used.cluster, used.team) = 0)
)
select
    cluster, team, account_path,
    if(lag(team) over by_time is null, 0, seen_ms) as from_ms,
    coalesce(lead(seen_ms) over by_time, never_ms()) as to_ms
from listings
window by_time as (partition by cluster, team order by seen_ms)
