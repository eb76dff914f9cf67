-- Grain: one row per host name that a tracker or recorded command gave, and that is really a pod's.
select distinct run.host
from (
    select unnest([pod, hostname]) as host, scheduled_at, ended_at from stg_pods
) as pod
join attempt_records as run on run.host = pod.host
    and run.started_at between pod.scheduled_at and pod.ended_at
where run.origin in ('wandb', 'mlflow', 'run') and sample_host is null
    and run.host not in (select host from stg_pods union select host from host_records where host is not null)
