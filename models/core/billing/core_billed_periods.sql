-- Grain: one row per GPU machine and charge period.
-- A resource that bills several machines at once, such as a SageMaker job, is split evenly between
-- them. `group_host` is then the host that this one is, if that is known.
with groups as (
    select *, unnest(match_keys_of(resource_key, resource_name)) as match_key
    from core_pooled_periods
    where not is_billed_per_gpu and (is_machine_group(resource_key) or billed_at_once > 1)
),
host_models as (
    select host, max(known.gpu_model) as host_model
    from (
        select host, gpu_model from stg_sample_series
        union select host, gpu_model from stg_host_descriptions
    ) as seen
    join stg_gpu_names as known on spelling = seen.gpu_model
    group by host
),
members as (
    select period_key, list_sort(list(distinct host)) as hosts
    from groups
    join stg_host_matches as host_match on host_match.resource_key = match_key
        and first_seen_ms < groups.end_ms and groups.start_ms <= last_seen_ms
    left join stg_host_activity using (host)
    left join host_models using (host)
    where (priority = 2 or first_active_ms < groups.end_ms and groups.start_ms <= last_active_ms)
        -- A cluster may have machines of several types.
        and coalesce(split_part(host_model, ' ', 1) = split_part(gpu_model, ' ', 1), true)
    group by period_key
),
machines as (
    select
        *,
        if(len(hosts) > 1, greatest(billed_at_once, if(is_machine_group(resource_key), len(hosts), 0)),
            1)::integer as machines,
        unnest(range(1, machines + 1)) as machine_number
    from core_pooled_periods left join members using (period_key)
)
select
    row_number() over (order by period_key, machine_number) as period_id,
    * exclude (hosts, billed_at_once) replace (
        prorate(billed_ms, 1, machine_number, machines)::bigint as billed_ms
    ),
    hosts is not null as is_group_member,
    hosts[machine_number] as group_host
from machines
