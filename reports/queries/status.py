"""What `status` shows beyond the report's figures."""

from datetime import date, datetime, timedelta

from gpuledger.models.database import Connection, fetch_value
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
