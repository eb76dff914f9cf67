-- Each collect reports the open month again, up to a later hour.
with periods as (
    select cluster, epoch_ms(started_at) as from_ms, epoch_ms(ended_at) as to_ms,
        gpu_hours as scheduler_gpu_hours
    from scheduler_totals join sources using (source_id)
    qualify row_number() over (
        partition by cluster, started_at order by ended_at desc, ingest_number desc, gpu_hours desc
    ) = 1
),
-- The jobs that sreport counts differently.
odd_jobs as (
    select
        run_id, host, epoch_ms(started_at) as start_ms, max(cluster) as cluster,
        arg_min(columns('^(gpu_count|gpu_share|share_resource|ended_at)$'),
            (outcome = 'running', -epoch_ms(ended_at)))
    from stg_job_records
    where origin = 'slurm' and (gpu_share < 1 or share_resource is not null)
        and exists (from periods)
    group by run_id, host, started_at
),
jobs as (
    select cluster, epoch_ms(started_at) as start_ms, epoch_ms(ended_at) as end_ms, gpu_hours
    from runs where starts_with(attempt_key, 'slurm/') and exists (from periods)
    union all by name
    select
        cluster, start_ms, epoch_ms(ended_at) as end_ms,
        (epoch_ms(ended_at) - start_ms) / hour_ms() * gpu_count * if(share_resource is null, 0, gpu_share)
            as share_gpu_hours,
        if(share_resource is null, gpu_count * (1 - gpu_share), 0)
            * (epoch_ms(ended_at) - start_ms) / hour_ms() as mig_gpu_hours
    from odd_jobs
),
summed as (
    select
        period.cluster, from_ms, to_ms, scheduler_gpu_hours,
        coalesce(sum(columns('^((share|mig)_)?gpu_hours$')
            * overlap_ms(start_ms, end_ms, from_ms, to_ms) / (end_ms - start_ms)), 0)
    from periods as period
    left join (from jobs where end_ms > start_ms) as job on start_ms < to_ms and from_ms < end_ms
        and coalesce(job.cluster = period.cluster, true)
    group by period.cluster, from_ms, to_ms, scheduler_gpu_hours
)
select
    cluster, epoch_ms(from_ms) as started_at, epoch_ms(to_ms) as ended_at,
    round(columns('gpu_hours$'), 9),
    round(scheduler_gpu_hours - gpu_hours + share_gpu_hours - mig_gpu_hours, 6) + 0
        as unexplained_gpu_hours
from summed
order by cluster, started_at
