-- Grain: one row per interval and workload, with the readings that apply to that workload.
-- Workloads that share a GPU split it by their shares.
-- Runs: by host
with assigned as (
    select
        gpu_interval.* exclude (held_share, is_covered, is_billed, is_known_gpu), workload_id,
        is_inferred,
        is_service, has_mig_readings, share / greatest(1, held_share) as share
    from core_intervals as gpu_interval
    join core_daily_assignments as assignment on assignment.gpu_id = gpu_interval.gpu_id
        and assignment.day = gpu_interval.day
        and assignment.start_ms <= gpu_interval.start_ms and gpu_interval.start_ms < assignment.end_ms
),
with_own as (
    select
        assigned.*, own,
        coalesce(own.end_ms > assigned.start_ms
            and (own.is_mig or assigned.signal is null), false) as is_own
    from (from assigned semi join core_assignment_readings using (workload_id)) as assigned
    asof left join core_assignment_readings as own on own.workload_id = assigned.workload_id
        and own.gpu_id = assigned.gpu_id and own.start_ms <= assigned.start_ms
)
select *, false as adds_coverage, false as is_mig from assigned
    anti join core_assignment_readings using (workload_id)
union all by name
select
    * exclude (own, is_own) replace (
        if(is_own, own.signal, signal) as signal,
        if(is_own, own.busy_share, busy_share) as busy_share,
        if(is_own, own.quiet_share, quiet_share) as quiet_share,
        if(is_own, own.peak_5min_pct, peak_5min_pct) as peak_5min_pct,
        if(is_own, own.peak_memory_mib, peak_memory_mib) as peak_memory_mib,
        coalesce(power_w, if(is_own, own.power_w, null)) as power_w
    ),
    is_own and signal is null and own.signal is not null as adds_coverage,
    is_own and own.is_mig and own.signal is not null as is_mig,
    if(is_own, with_own.busy_share, null) as gpu_busy_share
from with_own
