"""Pulls Google Cloud's billing export from BigQuery, a whole invoice month at a time.

A month is pulled again when rows have been added to it, and replaces what was stored. So no row
is counted twice at a watermark, and a late correction arrives with the month that invoices it.
"""

import gzip
import json
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gpuledger.collectors.clients.failures import Failures
from gpuledger.collectors.clients.gcp import (
    TIMEOUT_SECONDS,
    Result,
    call_google,
    default_credentials,
)
from gpuledger.collectors.clients.http import BusyError
from gpuledger.collectors.collector import Batch, Collector, Pull
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import GcpBillSource

# BigQuery charges by the columns that are read.
_WANTED_COLUMNS = frozenset(
    [
        "billing_account_id",
        "invoice",
        "cost_type",
        "service",
        "sku",
        "usage_start_time",
        "usage_end_time",
        "export_time",
        "project",
        "labels",
        "system_labels",
        "location",
        "resource",
        "cost",
        "cost_at_list",
        "currency",
        "usage",
        "credits",
        "adjustment_info",
        "consumption_model",
    ]
)
_NEEDED_COLUMNS = ("invoice", "cost", "usage_start_time", "export_time")
_PERMISSIONS = "roles/bigquery.dataViewer on the dataset and roles/bigquery.jobUser on `project`"
# How long before its invoice month a row may have been written.
_BOOKED_AHEAD = timedelta(days=35)
_RECOUNTED = timedelta(days=7)
_STREAMING = "streaming"
_COUNTS = TypeAdapter(list[tuple[str, date | None, int, Any]])
_PAGE_ROWS = 10_000
_QUERY_SECONDS = 1800


def _pull(source: GcpBillSource, pull: Pull) -> Iterator[Batch]:
    """The cursor holds each month's row counts by day of writing, and the day to count from."""
    export = _Export(source)
    first_month = date.fromisoformat(f"{source.since or '2000-01'}-01")
    cursor = pull.cursor or {"from_day": str(first_month - _BOOKED_AHEAD), "months": {}}
    counted = export.count_rows(f"{first_month:%Y%m}", cursor["from_day"])
    if not (counted or cursor["months"]):
        pull.warn(f"{pull.name}: {source.table} has no rows yet for the months asked for.")
    path = pull.folder / "month.jsonl.gz"
    failures = Failures()
    for month, recent in sorted(counted.items(), reverse=True):
        known = cursor["months"].get(month, {})
        if recent.items() <= known.items():
            continue
        counts = {**known, **recent}
        first_day = min(counts.keys() - {_STREAMING}, default=cursor["from_day"])
        least_rows = sum(int(count.split()[0]) for count in recent.values())
        export.save_month(month, first_day, least_rows, path)
        reached = {**cursor, "months": {**cursor["months"], month: counts}}
        file = InputFile.at(path, f"bigquery:{source.table}/{month}.jsonl")
        with failures.kept():
            yield Batch([file], cursor=reached, mode="replace")
            cursor = reached
        path.unlink()
    failures.raise_any()
    if days := {day for counts in counted.values() for day in counts} - {_STREAMING}:
        yield Batch(cursor={**cursor, "from_day": str(date.fromisoformat(max(days)) - _RECOUNTED)})


class _Export:
    def __init__(self, source: GcpBillSource) -> None:
        from google.cloud import bigquery

        self._source = source
        self._bytes_left = int(source.max_gib_scanned * 2**30)
        self._client = bigquery.Client(
            source.project or source.table.rsplit(".", 2)[0],
            default_credentials(),
            client_options={"api_endpoint": source.endpoint_url},
        )
        self._columns, self._partition = self._call(self._describe_table)
        if missing := [name for name in _NEEDED_COLUMNS if name not in self._columns]:
            raise GpuledgerError(
                f"{source.table} is no billing export: it has no column `{missing[0]}`. "
                "Name the table that starts with gcp_billing_export_resource_v1_."
            )

    def _describe_table(self) -> tuple[list[str], str]:
        """The columns to read, and the one that says when a row was written."""
        table = self._client.get_table(self._source.table, retry=None, timeout=TIMEOUT_SECONDS)
        columns = [field.name for field in table.schema if field.name in _WANTED_COLUMNS]
        # A view or a copy has no partitions by time of writing, but may have by export_time.
        by_ingestion = table.time_partitioning and not table.time_partitioning.field
        return columns, "_PARTITIONTIME" if by_ingestion else "export_time"

    def count_rows(self, first_month: str, first_day: str) -> dict[str, dict[str, str]]:
        """By invoice month and day of writing: how many rows there are, and the newest's time."""
        query = f"""
            select invoice.month as month, date({self._partition}) as day, count(*) as row_count,
                max(export_time) as exported_at
            from `{self._source.table}`
            where invoice.month >= @month and {self._partition_filter}
            group by month, day
        """
        job = self._call(lambda: self._run(query, first_month, first_day))
        counts: dict[str, dict[str, str]] = {}
        rows = self._call(lambda: _COUNTS.validate_python([*map(tuple, _every_row(job))]))
        for month, day, row_count, exported_at in rows:
            counts.setdefault(month, {})[str(day or _STREAMING)] = f"{row_count} {exported_at}"
        return counts

    def save_month(self, month: str, first_day: str, least_rows: int, path: Path) -> None:
        query = f"""
            select {", ".join(f"`{name}`" for name in self._columns)}
            from `{self._source.table}`
            where invoice.month = @month and {self._partition_filter}
        """
        job = self._call(lambda: self._run(query, month, first_day))
        self._call(lambda: self._write(_every_row(job, least_rows), path))

    def _write(self, rows: Iterator[Any], path: Path) -> None:
        with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as out:
            for row in rows:
                cells = {name: row[name] for name in self._columns}
                out.write(json.dumps(cells, default=str) + "\n")

    @property
    def _partition_filter(self) -> str:
        """Rows that are still being streamed in have no partition."""
        return f"({self._partition} >= @partition or {self._partition} is null)"

    def _call(self, call: Callable[[], Result]) -> Result:
        return call_google(call, self._source.table, _PERMISSIONS)

    def _run(self, query: str, month: str, first_day: str) -> Any:
        """Runs the query to its end. Reading its result, even twice, then costs nothing."""
        from google.cloud import bigquery

        config = bigquery.QueryJobConfig(
            # A cap of 0 would mean none.
            maximum_bytes_billed=max(1, self._bytes_left),
            query_parameters=[
                bigquery.ScalarQueryParameter("month", "STRING", month),
                bigquery.ScalarQueryParameter(
                    "partition", "TIMESTAMP", f"{first_day} 00:00:00+00:00"
                ),
            ],
        )
        job = self._client.query(query, config, retry=None, job_retry=None, timeout=TIMEOUT_SECONDS)
        _result_of(job)
        self._bytes_left -= job.total_bytes_billed or 0
        return job


def _result_of(job: Any) -> Any:
    return job.result(page_size=_PAGE_ROWS, retry=None, job_retry=None, timeout=_QUERY_SECONDS)


def _every_row(job: Any, least_rows: int = 0) -> Iterator[Any]:
    """Raises if rows are missing, since a short result would look like a smaller bill."""
    rows, count = _result_of(job), 0
    for count, row in enumerate(rows, 1):
        if count > rows.total_rows:  # the server is repeating pages
            break
        yield row
    if count != (expected := max(rows.total_rows, least_rows)):
        raise BusyError(f"BigQuery sent {count:,} of {expected:,} rows. Try again later.")


COLLECTORS = (Collector(GcpBillSource, _pull),)
