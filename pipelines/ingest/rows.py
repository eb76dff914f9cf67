"""Takes the typed rows that a collector pulled."""

import hashlib

import duckdb
import pyarrow

from gpuledger.collectors.collector import Rows
from gpuledger.models.database import (
    Connection,
    Row,
    create_table,
    fetch_value,
)
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.pipelines.ingest.transaction import Changes
from gpuledger.pipelines.ingest.validation import first_implausible, is_implausible
from gpuledger.pipelines.progress import Progress


def take_rows(changes: Changes, rows: Rows, origin: str, progress: Progress) -> None:
    connection = changes.connection
    names = {
        table: _load(connection, table, content, origin) for table, content in rows.tables.items()
    }
    digest = hashlib.sha256()
    for name in names.values():
        # Another DuckDB version may hash differently. At worst, a repeated batch is stored again.
        totals = f"select count(*), sum(hash(entry)) from {name} as entry"
        digest.update(repr((name, connection.execute(totals).fetchall())).encode())
    rows_read = max(map(len, rows.tables.values()), default=0)
    for warning in rows.warnings:
        progress.warn(f"{origin}: {warning}")
    if not rows_read or changes.known.has(digest.hexdigest()):
        return
    source = {
        "source_id": digest.hexdigest()[:20],
        "path": origin,
        "sha256": digest.hexdigest(),
        "format": rows.format,
        "label": rows.label,
        "options": "{}",
    }
    rows_skipped, warnings = rows.rows_skipped, list(rows.warnings)
    for table, name in names.items():
        query = f"from {name}"
        typed = f"({changes.typed(table, query, source)})"
        # Skip bad records: refusing the batch would block the source until its server drops them.
        if found := first_implausible(connection, table, typed):
            warnings.append(f"{found[1]}. Such records were left out.")
            progress.warn(f"{origin}: {warnings[-1]}")
            is_bad = is_implausible(table)
            rows_skipped += fetch_value(connection, f"select count(*) from {typed} where {is_bad}")
            query = f"from {typed} where not {is_bad}"
        changes.keep(table, query, source)
    changes.list_source(source, names, rows_read, rows_skipped, warnings)


def _load(
    connection: Connection, table: Table, content: list[Row] | pyarrow.Table, origin: str
) -> str:
    """Returns the name that the rows have in SQL."""
    name = f"collected_{table.name}"
    if isinstance(content, list):
        try:
            create_table(connection, name, table.column_types, content)
        except (pyarrow.ArrowException, duckdb.ConversionException, OverflowError, UnicodeError):
            raise GpuledgerError(
                f"{origin} gave a value of the wrong type or size for {table.name}. Check its "
                "address in the settings. If that is right, please report this."
            ) from None
    else:
        connection.register(name, content)
    return name
