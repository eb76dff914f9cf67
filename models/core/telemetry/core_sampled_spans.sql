-- Grain: one row per unbroken span in which a host's samples show that it was up.
with spans as (
    select host_id as key, start_ms, end_ms
    from core_read_spans join core_hosts using (host) where not is_tail
)
select key as host_id, start_ms, end_ms from join_spans(spans, 0)
