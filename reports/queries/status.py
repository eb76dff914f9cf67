"""What `status` shows beyond the report's figures."""

from datetime import date, datetime, timedelta

from gpuledger.models.database import Connection, Row, fetch_rows, fetch_value
from gpuledger.models.freshness import RECORDS, SAMPLES, read_watermarks


def read_latest_by_source(warehouse: Connection) -> dict[str, date | datetime]:
    """Keyed as `loaded_files.gives` names the sources."""
    until = {row["kind"]: row["until"] for row in read_watermarks(warehouse)}
    latest = {
        # Not the bill's watermark: `status` shows how far the GPU lines go, of any kind.
        "a bill": fetch_value(
            warehouse,
            "select coalesce(max(ended_at) filter (is_gpu), max(started_at)) from billing_lines",
        ),
        "job records": until.get(RECORDS),
        "GPU samples": SAMPLES in until and (until[SAMPLES] - timedelta(milliseconds=1)).date(),
    }
    return {source: moment for source, moment in latest.items() if moment}


def read_scheduler_ties(warehouse: Connection) -> list[Row]:
    """Each cluster's last three periods. A warehouse of release 0.1.0 has none."""
    listed = "from information_schema.tables where table_name = 'scheduler_reconciliation'"
    query = """
        from scheduler_reconciliation
        qualify row_number() over (partition by cluster order by started_at desc) <= 3
        order by cluster, started_at
    """
    return fetch_rows(warehouse, query) if fetch_rows(warehouse, listed) else []
