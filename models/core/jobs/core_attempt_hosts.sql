-- Grain: one row per cost-bearing attempt and host.
-- `gpu_indices` is set if the record names the GPUs, or if the attempt's processes were seen on as
-- many GPUs as it requested. `used_gpus` are the GPUs that its processes were seen on.
with used as (
    select attempt_id, host, list(gpu_index order by use_rank) as used_gpus,
        flatten(list(repeat([gpu_index], greatest(1, mig_slices)) order by use_rank)) as used_slots
    from core_used_gpus group by all
),
tracked_gpus as (
    select allocation_id, host, start_ms, end_ms, unnest(gpu_indices) as gpu_index
    from stg_attempt_hosts join core_nested_runs using (attempt_id)
    where sample_host is null
),
daily as (select *, unnest(days_of(start_ms, end_ms)) as day from tracked_gpus),
contested as (
    select own.* from daily as own
    semi join daily as rival on rival.host = own.host and rival.gpu_index = own.gpu_index
        and rival.day = own.day and rival.allocation_id <> own.allocation_id
        and overlap_ms(own.start_ms, own.end_ms, rival.start_ms, rival.end_ms) > clock_skew_ms()
),
-- Runs inside an allocation reveal its GPUs, unless another allocation's runs name the same GPU.
tracked as (
    select allocation_id as attempt_id, host, list_sort(list(distinct gpu_index)) as nested_run_gpus
    from tracked_gpus anti join contested using (allocation_id, host, gpu_index, start_ms, end_ms)
    group by all
),
-- Ranks of one job that each start a tracker, and each name the same several GPUs, hold them once.
ranks as (
    select attempt_id, count(*) over (partition by inside_id, host, gpu_indices order by start_ms
        range between clock_skew_ms() preceding and clock_skew_ms() following) as trackers
    from stg_attempt_hosts
    where origin in ('wandb', 'mlflow') and inside_id is not null and len(gpu_indices) > 1
)
select
    row_number() over (order by start_ms, host_id, attempt_id) as request_id,
    attempt_id, host_id, origin, start_ms, end_ms, gpu_count, has_one_tenant,
    gpu_share / coalesce(trackers, 1) as gpu_share,
    outcome = 'running' as is_running,
    mean_util_pct, gpu_mean_util_pcts, peak_gpu_mem_mib,
    coalesce(used_gpus[:gpu_count], if(len(nested_run_gpus) <= gpu_count, nested_run_gpus, null), [])
        as used_gpus,
    -- A run that recorded its own readings numbers its GPUs its own way, not as the host does.
    if(sample_host is null or host.host is null, gpu_indices, null) as stated_gpus,
    coalesce(len(used_slots) >= gpu_count, false)
        and (stated_gpus is null or coalesce(are_gpus_inferred, false)) as is_pinned,
    case when has_one_tenant then null when is_pinned then list_sort(used_slots[:gpu_count])
        else stated_gpus end as gpu_indices,
    coalesce(are_gpus_inferred, false) and not is_pinned and not has_one_tenant as are_gpus_inferred
from stg_attempt_hosts as attempt
anti join core_nested_runs using (attempt_id)
left join used using (attempt_id, host)
left join tracked using (attempt_id, host)
left join ranks using (attempt_id)
join core_hosts as host
    on coalesce('host ' || host.host, only_attempt_id::varchar)
        = coalesce('host ' || attempt.host, attempt_id::varchar)
where end_ms > start_ms and gpu_count > 0 and gpu_share is not null
