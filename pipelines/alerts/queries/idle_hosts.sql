-- Grain: one row per host whose GPUs have all been idle for `$idle_hours` or more.
with spans as (
    select host, gpu_index, attempt_key, started_at, least(ended_at, $cutoff) as ended_at,
        signal = 'quiet' and category <> 'headroom' or reason = 'hung' as is_idle
    from gpu_timeline where started_at < $cutoff and signal <> 'job_mean'
),
hosts as (
    select host, max(ended_at) as last_seen,
        coalesce(max(ended_at) filter (not is_idle), min(started_at)) as worked_until
    from spans group by host having last_seen >= $seen_since
),
gpus as (
    -- Only sampled time counts: a gap in the samples is no evidence.
    select host, gpu_index, min(began) as since, sum(epoch(ended_at - began)) / 3600 as hours
    from (
        select distinct host, gpu_index, greatest(started_at, worked_until) as began, ended_at
        from spans join hosts using (host) where is_idle and ended_at > worked_until
    )
    group by all
),
idle as (
    select host, last_seen, min(since) as since, count(*) as gpus, sum(hours) as gpu_hours,
        min(hours) as hours
    from gpus join hosts using (host) group by all having min(hours) >= $idle_hours
),
holders as (
    select host, list(distinct run_id order by run_id) as run_ids, min(team) as holding_team
    from spans join idle using (host) join runs using (attempt_key)
    where spans.ended_at = last_seen group by host
),
last_day as (
    select ledger.* from ledger join idle using (host)
    where day = (last_seen - interval 1 millisecond)::date and ledger.gpu_hours > 0
),
terms as (
    select host, arg_max(team, (category = 'idle', attempt_key is null, gpu_hours, team))
            as team,
        max(resource_id) as resource_id, max(currency) as currency,
        bool_or(is_cash) filter (is_waste) as is_cash,
        max(provider) as provider, max(coalesce(instance_type, gpu_model)) as machine_type,
        sum(gpu_hours) as day_gpu_hours,
        sum(cost) as cost, sum(gpu_hours) filter (cost is not null) as priced_hours
    from last_day group by host
    -- An exemption takes the idle time out of the ledger's waste.
    having bool_or(is_waste and (category = 'idle' or override_number is null))
        and not coalesce(bool_or(found_category = 'idle' and not is_waste), false)
),
sizes as (select resource_id, max(gpu_count) as billed_gpus from billing_lines group by all)
select * exclude (team), coalesce(holding_team, team) as team,
    exists (
        from recommendations as action
        where kind = 'commit' and action.provider = terms.provider
            and contains(title, ' ' || machine_type || ' ')
            and month >= strftime(last_seen - interval 1 month, '%Y-%m')
    ) as is_advised_to_commit
from idle join terms using (host) left join holders using (host)
left join sizes using (resource_id)
where gpus >= coalesce(billed_gpus, day_gpu_hours / 24.01)
order by host
