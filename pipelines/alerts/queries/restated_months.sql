-- Grain: one row per closed month, revision, team and currency that has changed since.
with causes as (
    select month, revision, team, currency, cause, sum(difference) as net,
        sum(abs(difference)) as moved
    from restatements join closed_months using (month, revision)
    where closed_at < $cutoff and difference is not null group by all
)
select month, revision, team, currency, sum(net) as net, sum(moved) as moved,
    list((cause, causes.net) order by cause) as causes
from causes group by all order by all
