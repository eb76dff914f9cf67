-- Kept: for each month
with by_set as (
    select month, currency, label_set_id, tag_set_id, sum(gpu_us) as gpu_us, sum(cost) as cost
    from core_ledger
    left join (select attempt_id, label_set_id from core_attempt_labels) using (attempt_id)
    where category <> 'non_gpu'
    group by all
),
spend as (
    select month, currency, labelled.source, labelled.set_id, sum(gpu_us) as gpu_us, sum(cost) as cost
    from (
        select *, unnest([
            {'source': 'run', 'set_id': label_set_id},
            {'source': 'machine', 'set_id': tag_set_id::ubigint}
        ]) as labelled
        from by_set
    )
    group by all
),
keys as (
    select source, set_id, label.key, min(label.value) as value
    from (select source, set_id, unnest(labels) as label from core_label_sets) group by all
)
select month, source, key, currency, count(distinct value)::integer as value_count,
    sum(gpu_us) / hour_us() as gpu_hours, sum(cost) as cost
from spend join keys using (source, set_id)
group by all order by all
