"""Takes damaged files out of the raw store, and finds the loads that lost rows with them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.schema import Table
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES, SHARED_SAMPLES
from gpuledger.models.stored.sources import LOST_ROWS_WARNING, SKIPPED_FILES, SOURCES
from gpuledger.pipelines.storage.store import Store, StoredFile

_DAY_TABLES = {table.name for table in (SAMPLES, SAMPLE_SERIES, SHARED_SAMPLES)}
_LOADED = {table.name: table for table in STORED_TABLES if "source_id" in table.column_names}


@dataclass(frozen=True)
class Damage:
    files: list[StoredFile] = field(default_factory=list)
    loads: dict[str, Row] = field(default_factory=dict)
    """By id: the rows of `sources` that must be loaded again, with a warning that says so."""


def drop_damaged_files(store: Store, connection: Connection) -> Damage:
    """Closed months and pruned slices stay, since no original can give them again."""
    files = [
        file
        for file in store.damaged_files()
        if file.table in {*_LOADED, SKIPPED_FILES.name}
        or (file.table == SAMPLE_SERIES.name and store.files(SAMPLES, file.partition))
    ]
    for file in files:
        store.remove(file)
    if not files:
        return Damage()
    sources = fetch_rows(connection, store.select(SOURCES))
    loads: dict[str, Row] = {}
    for file in files:
        loads |= {row["source_id"]: row for row in _givers(store, connection, file, sources)}
    for row in loads.values():
        row["warnings"] = list(dict.fromkeys([*row["warnings"], LOST_ROWS_WARNING]))
    return Damage(files, loads)


def _givers(
    store: Store, connection: Connection, file: StoredFile, sources: Sequence[Row]
) -> list[Row]:
    if file.table == SOURCES.name:
        return _unlisted(store, connection, {row["source_id"] for row in sources})
    if file.details.get("source_id"):
        return [row for row in sources if row["source_id"] == file.details["source_id"]]
    if file.table in _DAY_TABLES:
        return [
            row
            for row in sources
            if SAMPLES.name in row["tables"]
            # 0.1.0 did not record a file's days.
            and file.partition in json.loads(row["readings_by_day"] or f'["{file.partition}"]')
        ]
    if file.table not in _LOADED:
        return []
    # A load's rows of any other table are all in one file.
    whole = _ids_in(store, connection, _LOADED[file.table])
    return [row for row in sources if file.table in row["tables"] and row["source_id"] not in whole]


def _unlisted(store: Store, connection: Connection, listed_ids: set[str]) -> list[Row]:
    """Rows for `sources` that keep loads counting whose own rows there were lost."""
    rows: dict[str, Row] = {}
    for table in _LOADED.values():
        for source_id in _ids_in(store, connection, table) - listed_ids:
            unknown = {"path": f"unknown file {source_id}", "label": "unknown file", "sha256": ""}
            blank = {"options": "{}", "ingest_number": 0, "rows_read": 0, "rows_skipped": 0}
            row = {"source_id": source_id, **unknown, **blank, "tables": [], "warnings": []}
            rows.setdefault(source_id, row)["tables"].append(table.name)
    return list(rows.values())


def _ids_in(store: Store, connection: Connection, table: Table) -> set[str]:
    query = f"select distinct source_id from ({store.select(table)})"
    return {source_id for (source_id,) in connection.execute(query).fetchall()}
