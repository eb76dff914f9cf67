-- Grain: that of `core_host_spans`, with only what cuts and judges GPU time. A restated price
-- leaves these rows as they were.
select day, span_id, host_id, start_ms, end_ms, gpu_pool, is_covered,
    period_id is not null as is_billed
from core_host_spans
