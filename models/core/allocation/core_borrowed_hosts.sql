-- Grain: one row per host that was seen only by trackers, in passing. Nothing shows that its other
-- GPUs are ours: no bill, scheduler, agent, rate card entry that names it, or logger of its own.
with tracked as (
    select host_id as key, start_ms - clock_skew_ms() as start_ms, end_ms + clock_skew_ms() as end_ms
    from core_attempt_hosts where origin in ('wandb', 'mlflow')
),
sightings as (
    select host_id, unnest([epoch_ms(first_at), epoch_ms(last_at)]) as at_ms
    from stg_sample_series join core_hosts using (host)
    where host_id in (select key from tracked) and not is_rented and not is_scheduled
        and host_id not in (select host_id from core_host_rates where names_the_host)
        and host_id not in (select host_id from core_owned_hosts)
)
select host_id
from sightings
asof left join (from join_spans(tracked, 0)) on key = host_id and start_ms <= at_ms
group by host_id
having bool_and(coalesce(at_ms <= end_ms, false))
