-- Grain: one row per span in which some billed, or some polled, GPU machine has no known host.
-- A host that is on no bill at that time is probably that machine, and must not be priced twice.
with unmatched as (
    select true as key, start_ms, end_ms
    from core_billed_periods anti join core_period_hosts using (period_id)
    union all
    select false, start_ms, end_ms from core_polled_spans where host is null
)
select key as is_billed, start_ms, end_ms from join_spans(unmatched, 0)
