-- Grain: one row per set of run labels, and per set of machine tags, with what it says of each
-- dimension and which of the rules' patterns it fits.
with run_sets as (select distinct on (label_set_id) * from core_attempt_labels),
texts as (
    select label_set_id as set_id, 'run' as source, unnest(list_concat(others, [
        {'rank': 1, 'labels': labels},
        {'rank': 4, 'labels': 'partition=' || "partition"},
        {'rank': 5, 'labels': concat_ws(chr(10), 'qos=' || qos, 'cluster=' || cluster,
            'user=' || "user", 'experiment=' || experiment)}
    ]), recursive := true)
    from run_sets
),
pairs as (
    select set_id, source, rank, unnest(pairs) as pair, generate_subscripts(pairs, 1) as line
    from (
        select set_id, source, rank, string_split(labels, chr(10)) as pairs from texts
        union all
        select tag_set_id::ubigint, 'machine', 1, tag_pairs from stg_tag_sets
    )
),
split as (
    select set_id, source, rank, line, split_part(pair, '=', 1) as key,
        substr(pair, len(key) + 2) as value
    from pairs
    where value <> ''
),
-- A key counts with or without its prefix: `example.com/project` is `project`.
spellings as (
    select key, [comparable_tag_key(key), comparable_tag_key(split_part(key, '/', -1))] as spellings
    from (select distinct key from split)
),
wanted as (
    select key, source, dimension, min(position) as position
    from spellings join dimension_keys on list_contains(spellings, comparable_tag_key(key_text))
    group by all
),
candidates as (
    select set_id, source, dimension, position, rank, key, value, line
    from split join wanted using (key, source)
    -- GKE's names for cost that no namespace asked for are not values.
    where source = 'run' or not regexp_matches(value, '^(kube:|goog-k8s-)')
    qualify (position, rank) = min((position, rank)) over (partition by set_id, source, dimension)
),
chosen as (
    select set_id, source, dimension, arg_min(value, (line, value)) as value
    from candidates group by all
    -- Runs in one allocation that disagree leave it without a value.
    having min(rank) = 1 or count(distinct value) = 1
),
valued as (
    select set_id, source, list(dimension) as dimensions,
        list(coalesce(alias.value, chosen.value)) as found
    from chosen
    left join dimension_aliases as alias
        on alias.aliased_dimension = dimension and alias.spelling = lower(chosen.value)
    group by all
),
patterns as (
    select distinct key, pattern
    from spellings
    join (select unnest([tag, label]) as pattern from attribution_rules)
        on list_contains(spellings, comparable_tag_key(split_part(pattern, '=', 1)))
),
fitted as (
    select set_id, source, list(distinct pattern) as fitted_patterns
    from split join patterns using (key)
    where lower(value) glob lower(substr(pattern, strpos(pattern, '=') + 1))
    group by all
),
listed as (
    select set_id, source,
        list({'key': key, 'value': value}) filter (rank < 5) as labels
    from split group by all
)
select
    set_id, source, labels, fitted_patterns,
    [found[list_position(dimensions, name)] for name in getvariable('dimension_names')]
        as dimension_values
from listed left join valued using (set_id, source) left join fitted using (set_id, source)
