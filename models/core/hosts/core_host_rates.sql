-- Grain: one row per host that is not on a bill and rate card entry that fits it.
select
    host_id, rate.position, per_gpu_hour, currency, team, gpu_count, valid_from, valid_to,
    "partition", qos, len("partition") + len(qos) > 0 as is_for_jobs,
    len(rate.hosts) > 0 or rate.cluster is not null as names_the_host
from core_hosts as host
join rate_card as rate on fits(host.host, rate.hosts)
    and (rate.cluster is null or lower(rate.cluster) = lower(host.cluster))
    and (rate.gpu_model is null or contains(
        ' ' || words(host.gpu_model) || ' ; ' || words(gpu_spelling) || ' ',
        ' ' || words(rate.gpu_model) || ' '
    ))
where not is_rented
