-- Grain: one row per piece and holder, with the readings that speak for that holder.
-- Holders of one GPU split it by their shares.
-- Runs: by day
with held as (
    select
        piece.* exclude (held_share, is_covered, is_billed, is_known_gpu), workload_id, is_inferred,
        is_service, has_mig_readings, share / greatest(1, held_share) as share
    from core_intervals as piece
    join core_daily_assignments as hold on hold.gpu_id = piece.gpu_id and hold.day = piece.day
        and hold.start_ms <= piece.start_ms and piece.start_ms < hold.end_ms
),
with_own as (
    select
        held.*, own,
        coalesce(own.end_ms > held.start_ms and (own.is_mig or held.signal is null), false) as is_own
    from (from held semi join core_assignment_readings using (workload_id)) as held
    asof left join core_assignment_readings as own on own.workload_id = held.workload_id
        and own.gpu_id = held.gpu_id and own.start_ms <= held.start_ms
)
select *, false as adds_coverage, false as is_mig from held anti join core_assignment_readings using (workload_id)
union all by name
select
    * exclude (own, is_own) replace (
        if(is_own, own.signal, signal) as signal,
        if(is_own, own.busy_share, busy_share) as busy_share,
        if(is_own, own.quiet_share, quiet_share) as quiet_share,
        if(is_own, own.peak_5min_pct, peak_5min_pct) as peak_5min_pct,
        if(is_own, own.peak_memory_mib, peak_memory_mib) as peak_memory_mib
    ),
    is_own and signal is null and own.signal is not null as adds_coverage,
    is_own and own.is_mig and own.signal is not null as is_mig,
    if(is_own, with_own.busy_share, null) as gpu_busy_share
from with_own
