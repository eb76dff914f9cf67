select
    path, format, rows_read, rows_skipped,
    format not in ('aws_cur', 'focus', 'costs') or rows_read = 0
        or source_id in (select source_id from bill_lines) as is_current,
    warnings
from sources
order by path, ingest_number
