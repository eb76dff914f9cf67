"""Finds records that cannot be right. A build works through each of their days and GPUs."""

from gpuledger.collectors.limits import FIRST_TIME, LAST_TIME, MAX_GPUS_PER_RECORD, MAX_SPAN_YEARS
from gpuledger.models.database import Connection, fetch_rows
from gpuledger.models.schema import Table
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS

_SPAN_COLUMNS = ("scheduled_at", "started_at", "ended_at", "seen_at")
_NAMING_COLUMNS = ("run_id", "pod", "resource_id", "reservation_id", "host")


def is_implausible(table: Table) -> str:
    """SQL for the rows past the limits."""
    times = ", ".join(name for name in _SPAN_COLUMNS if name in table.column_names)
    if not times:
        return "false"
    first, last = f"least({times})", f"greatest({times})"
    condition = f"{first} < '{FIRST_TIME}' or {last} > '{LAST_TIME}'"
    if table is not SCHEDULER_WINDOWS:
        condition += f" or date_diff('day', {first}, {last}) > {MAX_SPAN_YEARS * 366}"
    if table is ATTEMPT_RECORDS:
        condition += f" or greatest(gpu_count, len(gpu_indices)) > {MAX_GPUS_PER_RECORD}"
    return f"coalesce({condition}, false)"


def first_implausible(connection: Connection, table: Table, rows: str) -> tuple[str, str] | None:
    """The `source_id` of such a row among `rows`, and what is wrong with it."""
    if (condition := is_implausible(table)) == "false":
        return None
    shown = [name for name in (*_NAMING_COLUMNS, *_SPAN_COLUMNS) if name in table.column_names]
    texts = ", ".join(f"{name}::varchar as {name}" for name in shown)
    found = f"select source_id, {texts} from (from {rows} where {condition} limit 1)"
    for row in fetch_rows(connection, found):
        facts = ", ".join(f"{name} {row[name][:60]}" for name in shown if row[name])
        return row["source_id"], (
            f"a record ({facts}) lasts over {MAX_SPAN_YEARS} years, lies outside the years "
            f"{FIRST_TIME.year} to {LAST_TIME.year - 1}, or has over {MAX_GPUS_PER_RECORD:,} GPUs"
        )
    return None
