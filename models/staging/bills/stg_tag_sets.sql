-- Grain: one row per distinct set of tags: a bill line's, filled in with its machine's polled tags.
-- Of the tags with one key, the lowest rank wins:
--   1, 2  the labels of a pod, then of its namespace, from GKE's cost allocation
--   3     the resource's billed tags
--   4     its polled tags
--   5     the tags of its AWS account, and others that match only once a prefix is dropped
with sets as (
    select row_number() over (order by tags, format, polled_tags) as tag_set_id, *
    from (
        select tags, format, polled_tags
        from bill_lines
        left join stg_polled_tags on resource_key = polled_key_of(resource_id)
            and start_ms <= epoch_ms(started_at) and epoch_ms(started_at) < end_ms
        where coalesce(tags, polled_tags) is not null
        union
        select null, null, polled_tags from stg_polled_tags
    )
),
billed as (
    select tag_set_id, format, tag.key, nullif(trim(tag.value ->> '$'), '') as value
    from sets, json_each(tags) as tag
),
all_pairs as (
    select tag_set_id, billed_tag_key(key, format) as key, value, 3 as rank from billed
    union all
    select tag_set_id, tag_key(key[len(prefix) + 1:]), value,
        case prefix when 'k8s-label/' then 1 when 'k8s-namespace-labels/' then 2 else 5 end
    from (
        select *, regexp_extract(key, if(format = 'focus',
            '^(k8s-label/|k8s-namespace-labels/|accountTag/|resourceTags/(user:)?|user_)',
            '^(k8s-label/|k8s-namespace-labels/|accountTag/)')) as prefix
        from billed
    )
    where prefix <> ''
    union all
    select tag_set_id, tag_key(tag.key), nullif(trim(tag.value ->> '$'), ''), 4
    from sets, json_each(polled_tags) as tag
),
pairs as (
    select *, comparable_tag_key(key) as comparable_key from all_pairs where value is not null
    qualify rank = min(rank) over (partition by tag_set_id, comparable_key)
),
team_keys as (
    select [comparable_tag_key(key) for key in getvariable('team_tag_keys')[2:]] as keys
)
select
    tag_set_id,
    any_value(tags) as tags,
    any_value(format) as format,
    any_value(polled_tags) as polled_tags,
    list(key || '=' || value) filter (value is not null) as tag_pairs,
    -- Billed tags only. stg_host_records matches on polled Name tags, at a lower priority.
    min(value) filter (key = 'name' and rank = 3) as name_tag,
    min(value) filter (key = 'k8s_namespace') as k8s_namespace,
    arg_min(value, (greatest(rank, 3), list_position(keys, comparable_key), value)) filter (
        -- GKE's names for cost that no namespace asked for are not teams.
        list_contains(keys, comparable_key) and not regexp_matches(value, '^(kube:|goog-k8s-)')
    ) as team_tag
from sets
left join pairs using (tag_set_id)
cross join team_keys
group by tag_set_id
