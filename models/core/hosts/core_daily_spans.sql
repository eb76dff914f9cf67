-- Grain: that of `core_host_spans`, with only the columns that classifying GPU time needs.
-- Runs: as a view
select day, span_id, host_id, start_ms, end_ms, gpu_pool, is_covered,
    period_id is not null as is_billed
from core_host_spans
