-- Grain: one row per invoice month, currency and suggested team rule.
-- Suggests one team rule for each item of unowned spend, on whatever most likely identifies a team:
-- its run's user, else its costliest tag, else the stem of its host name or Name tag, else its
-- machine or account.
-- Kept: for each month
with unowned as (
    select row_number() over () as item_id, *
    from (
        select month, currency, account, resource_id, host, tag_set_id, "user",
            sum(gpu_us) as gpu_us, sum(cost) as cost
        from core_ledger as entry left join core_attempts using (attempt_id)
        where entry.team = 'unowned' and category <> 'non_gpu'
        group by all
    )
),
-- A tag or account that several teams share says nothing about who owns the rest.
owned as (
    select distinct team, account, tag_set_id from core_ledger where team <> 'unowned'
),
shared_tags as (
    select pair
    from (select team, unnest(tag_pairs) as pair from owned join stg_tag_sets using (tag_set_id))
    group by pair having count(distinct team) > 1
),
shared_accounts as (
    select account, true as is_shared from owned group by account having count(distinct team) > 1
),
tags as (
    select item_id, pair,
        sum(coalesce(cost, 0)) over (partition by month, currency, pair) as tag_cost
    from (
        select *, unnest(tag_pairs) as pair from unowned join stg_tag_sets using (tag_set_id)
    )
    anti join shared_tags using (pair)
    where split_part(pair, '=', 1) not in ('name', 'env', 'environment', '')
),
best_tags as (select item_id, arg_max(pair, (tag_cost, pair)) as pair from tags group by item_id),
offered as (
    select
        month, currency, gpu_us, cost,
        case
            when "user" is not null then ['user', "user"]
            when pair is not null then ['tag', pair]
            when host is not null then ['host', host]
            when name_tag is not null then ['tag', 'name=' || name_tag]
            when account is not null and (resource_id is null or is_shared is null)
                then ['account', account]
            when resource_id is not null then ['resource_id', resource_id]
        end as handle,
        handle[1] as condition,
        regexp_replace(handle[2], '[\[*?\\]', '[\0]', 'g').replace('[\]', '?') as exact_pattern,
        if(condition = 'host' or condition = 'tag' and pair is null,
            regexp_replace(exact_pattern, '([^=\d])\d+$', '\1*'), exact_pattern) as pattern
    from unowned left join best_tags using (item_id) left join stg_tag_sets using (tag_set_id)
    left join shared_accounts using (account)
)
select month, currency, condition, pattern, sum(gpu_us) as gpu_us, sum(cost) as cost
from offered group by all
