-- Grain: one row per claim that gives only a count and sampled GPU of its host.
-- `activity` is how much the GPU did during the claim. `contrast` is how far it rose at the
-- claim's start and fell at its end, which tells a job's own GPU from a neighbour's.
-- Empty without: core_slices
with open_claims as (
    select *, unnest(days_of(earliest_ms, latest_ms)) as day
    from (
        select
            claim_id, host_id, start_ms, end_ms,
            start_ms - 5 * minute_ms() as earliest_ms,
            least(end_ms, start_ms + 15 * minute_ms()) as opening_end_ms,
            greatest(start_ms, end_ms - 15 * minute_ms()) as closing_start_ms,
            end_ms + 5 * minute_ms() as latest_ms
        from core_claims
        where gpu_indices is null
    )
),
nearby as (
    select
        claim_id, gpu_index,
        -- In whole thousandths, so that sums do not depend on their order.
        round(1000 * (busy_share + 1 - quiet_share + least(1, memory_mib / 2048)))::bigint as level,
        overlap_ms(slice.start_ms, slice.end_ms, claim.start_ms, claim.end_ms) as during_ms,
        overlap_ms(slice.start_ms, slice.end_ms, earliest_ms, claim.start_ms) as before_ms,
        overlap_ms(slice.start_ms, slice.end_ms, claim.end_ms, latest_ms) as after_ms,
        overlap_ms(slice.start_ms, slice.end_ms, claim.start_ms, opening_end_ms) as first_ms,
        overlap_ms(slice.start_ms, slice.end_ms, closing_start_ms, claim.end_ms) as last_ms,
        -- The slices that touch an edge show a pause of a minute between two jobs.
        if(slice.end_ms = claim.start_ms, level, null) as level_just_before,
        if(slice.start_ms = claim.end_ms, level, null) as level_just_after
    from open_claims as claim
    join core_slices as slice on slice.host_id = claim.host_id and slice.start_ms // day_ms() = day
        and slice.start_ms < latest_ms and earliest_ms < slice.end_ms
    where signal <> 'blank' and read_at_ms is null
),
levels as (
    select
        claim_id, gpu_index,
        sum(level * during_ms) / nullif(sum(during_ms), 0) as during,
        sum(level * first_ms) / nullif(sum(first_ms), 0) as at_first,
        sum(level * last_ms) / nullif(sum(last_ms), 0) as at_last,
        least(sum(level * before_ms) / nullif(sum(before_ms), 0), min(level_just_before))
            as earlier,
        least(sum(level * after_ms) / nullif(sum(after_ms), 0), min(level_just_after)) as later
    from nearby group by all
)
select
    claim_id, gpu_index,
    during / 1000 as activity,
    (greatest(0, at_first - earlier) + greatest(0, at_last - later)) / 1000 as contrast
from levels
where during is not null
