-- Grain: one row per attempt, with all that may label it. Attempts that agree share a label_set_id.
-- Of the labels with one key, the lowest rank wins:
--   1     its own
--   2     those of a recorded command inside it, or of the allocation that it lies in
--   3     those of a tracker's run inside it
--   4, 5  fields of its record. Only the partition is offered as a label in `label_keys`
with nested as (
    select allocation_id as attempt_id, labels, if(origin in ('wandb', 'mlflow'), 3, 2) as rank
    from core_nested_runs join stg_attempts using (attempt_id)
    union all
    select run.attempt_id, labels, 2
    from core_nested_runs as run join stg_attempts on stg_attempts.attempt_id = allocation_id
),
borrowed as (
    select attempt_id, list_sort(list(distinct {'rank': rank, 'labels': labels})) as others
    from nested where labels is not null group by attempt_id
)
select
    attempt_id, labels, others, "partition", qos, cluster, "user", experiment,
    hash(labels, others, "partition", qos, cluster, "user", experiment) as label_set_id
from stg_attempts left join borrowed using (attempt_id)
