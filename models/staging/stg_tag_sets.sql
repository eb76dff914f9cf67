-- Grain: one row per distinct set of tags on the bill.
-- `user:team`, `user_team` and `Team` all become the key `team`.
with sets as (
    select row_number() over (order by tags, format) as tag_set_id, tags, format
    from (select distinct tags, format from bill_lines where tags is not null)
),
pairs as (
    select
        tag_set_id,
        tag_key(regexp_replace(
            tag.key,
            if(format = 'aws_cur', '(?i)^(resourceTags/)?(user[:_])?', '(?i)^(user:)?'),
            ''
        )) as key,
        nullif(trim(tag.value ->> '$'), '') as value
    from sets, json_each(tags) as tag
),
team_keys as (select [tag_key(key) for key in getvariable('team_tag_keys')[2:]] as keys)
select
    tag_set_id,
    any_value(tags) as tags,
    any_value(format) as format,
    list(key || '=' || value) filter (value is not null) as tag_pairs,
    min(value) filter (key = 'name') as name_tag,
    arg_min(value, (list_position(keys, key), value)) filter (list_contains(keys, key)) as team_tag
from sets
left join pairs using (tag_set_id)
cross join team_keys
group by tag_set_id
