-- Grain: one row per distinct set of tags: a bill line's, filled in with its machine's polled tags.
-- Billed tags win.
with sets as (
    select row_number() over (order by tags, format, polled_tags) as tag_set_id, *
    from (
        select tags, format, polled_tags
        from bill_lines
        left join stg_polled_tags on resource_key = lower(resource_id)
            and start_ms <= epoch_ms(started_at) and epoch_ms(started_at) < end_ms
        where coalesce(tags, polled_tags) is not null
        union
        select null, null, polled_tags from stg_polled_tags
    )
),
all_pairs as (
    select
        tag_set_id,
        billed_tag_key(tag.key, format) as key,
        nullif(trim(tag.value ->> '$'), '') as value,
        false as is_polled
    from sets, json_each(tags) as tag
    union all
    select tag_set_id, tag_key(tag.key), nullif(trim(tag.value ->> '$'), ''), true
    from sets, json_each(polled_tags) as tag
),
pairs as (
    select * from all_pairs where value is not null
    qualify is_polled = min(is_polled) over (partition by tag_set_id, key)
),
team_keys as (select [tag_key(key) for key in getvariable('team_tag_keys')[2:]] as keys)
select
    tag_set_id,
    any_value(tags) as tags,
    any_value(format) as format,
    any_value(polled_tags) as polled_tags,
    list(key || '=' || value) filter (value is not null) as tag_pairs,
    -- Billed tags only. stg_host_records matches on polled Name tags, at a lower priority.
    min(value) filter (key = 'name' and not is_polled) as name_tag,
    arg_min(value, (is_polled, list_position(keys, key), value)) filter (list_contains(keys, key))
        as team_tag
from sets
left join pairs using (tag_set_id)
cross join team_keys
group by tag_set_id
