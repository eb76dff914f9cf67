"""Finds impossible records. A build expands each record by day and GPU, so sizes have limits."""

from gpuledger.collectors.parsing.limits import (
    FIRST_TIME,
    LAST_TIME,
    MAX_GPUS_PER_RECORD,
    MAX_SPAN_YEARS,
)
from gpuledger.models.database import Connection, fetch_rows
from gpuledger.models.schema import Table
from gpuledger.models.stored.capacity_blocks import CAPACITY_BLOCKS
from gpuledger.models.stored.hosts import INSTANCE_RECORDS, PRICE_RECORDS, SPOT_INTERRUPTIONS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS
from gpuledger.models.stored.samples import SAMPLES

_SPAN_COLUMNS = ("scheduled_at", "started_at", "ended_at", "seen_at")
_TIME_COLUMNS = (*_SPAN_COLUMNS, "ts", "launched_at", "stopped_at", "interrupted_at")
_NAMING_COLUMNS = ("run_id", "pod", "resource_id", "reservation_id", "host", "instance_type")
_NEEDED_COLUMNS = {
    SAMPLES: ("host", "ts"),
    ATTEMPT_RECORDS: ("run_id",),
    INSTANCE_RECORDS: ("resource_id",),
    SPOT_INTERRUPTIONS: ("resource_id",),
    CAPACITY_BLOCKS: ("reservation_id", "instance_type"),
    PRICE_RECORDS: ("instance_type",),
}


def is_implausible(table: Table) -> str:
    """SQL that is true for rows that lack an identifying column, or exceed the limits."""
    return f"coalesce({' or '.join(_faults(table)) or 'false'}, false)"


def first_implausible(connection: Connection, table: Table, rows: str) -> tuple[str, str] | None:
    """The `source_id` of such a row among `rows`, and what is wrong with it."""
    if not (faults := _faults(table)):
        return None
    shown = _among(table, (*_NAMING_COLUMNS, *_TIME_COLUMNS))
    texts = ", ".join(f"{name}::varchar as {name}" for name in shown)
    query = f"""
        select source_id, [{", ".join(faults)}] as has_fault, {texts}
        from (from {rows} where {is_implausible(table)} limit 1)
    """
    for row in fetch_rows(connection, query):
        facts = ", ".join(f"{name} {row[name][:60]}" for name in shown if row[name])
        complaint = list(faults.values())[row["has_fault"].index(True)]
        return row["source_id"], f"a record ({facts}) {complaint}"
    return None


def _faults(table: Table) -> dict[str, str]:
    """Maps the SQL condition of each fault to its description."""
    faults = {}
    for name in _NEEDED_COLUMNS.get(table, ()):
        faults[f"{name} is null" + ("" if name == "ts" else f" or {name} = ''")] = f"has no {name}"
    if table is not SCHEDULER_WINDOWS and (span := ", ".join(_among(table, _SPAN_COLUMNS))):
        is_long = f"date_diff('day', least({span}), greatest({span})) > {MAX_SPAN_YEARS * 366}"
        faults[is_long] = f"lasts over {MAX_SPAN_YEARS} years"
    if times := ", ".join(_among(table, _TIME_COLUMNS)):
        is_outside = f"least({times}) < '{FIRST_TIME}' or greatest({times}) > '{LAST_TIME}'"
        faults[is_outside] = f"lies outside the years {FIRST_TIME.year} to {LAST_TIME.year - 1}"
    if table in (ATTEMPT_RECORDS, INSTANCE_RECORDS, PRICE_RECORDS):
        most = "greatest(gpu_count, len(gpu_indices))" if table is ATTEMPT_RECORDS else "gpu_count"
        faults[f"{most} > {MAX_GPUS_PER_RECORD}"] = f"has over {MAX_GPUS_PER_RECORD:,} GPUs"
        faults["gpu_count < 0"] = "has a negative number of GPUs"
    if table is CAPACITY_BLOCKS:
        faults["instance_count < 1 or ended_at <= started_at"] = "holds no machine for any time"
    if table is PRICE_RECORDS:
        faults["per_hour <= 0 or per_hour >= 1e13"] = "has a price that cannot be right"
    return faults


def _among(table: Table, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name in table.column_names]
