-- Grain: one row per closed month, revision, team and currency that has changed since.
-- `net` is the change in the team's charge, after sharing. `causes` are the changes in its own ledger.
with causes as (
    select month, revision, team, currency, cause, sum(difference) as booked,
        sum(abs(difference)) as booked_either_way
    from restatements where difference is not null group by all
),
changes as (
    from causes
    union all by name
    select month, revision, team, currency, difference as charged from chargeback_adjustments
)
select
    month, revision, team, currency,
    coalesce(sum(charged), 0) as net,
    coalesce(sum(charged) - sum(booked), sum(charged), -sum(booked)) as from_sharing,
    coalesce(sum(abs(charged)) - abs(sum(charged)), 0) * 0.5 as moved_centres,
    coalesce(sum(booked_either_way) - abs(sum(booked)), 0) * 0.5 as moved_categories,
    coalesce(list((cause, booked) order by cause) filter (cause is not null), []) as causes
from changes join closed_months using (month, revision)
where closed_at < $cutoff
group by all order by all
