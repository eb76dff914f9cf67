"""What one ingest adds to the raw store and takes out of it, until it is committed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gpuledger.collectors.parsing.reader import LoadMode
from gpuledger.models.database import (
    Connection,
    Row,
    column_names,
    create_table,
    fetch_rows,
    fetch_value,
    literal,
)
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.kubernetes import POD_LISTINGS
from gpuledger.models.stored.pruned import PRUNED_DAYS
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.ingest.bill_versions import BillVersions
from gpuledger.pipelines.ingest.loaded_files import KnownSources
from gpuledger.pipelines.ingest.samples import SampleDays
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import Store, is_from, merge_small_files, write_parquet
from gpuledger.pipelines.storage.thinning import thin_snapshots
from gpuledger.reports.formats import counted


@dataclass
class IngestResult:
    files_by_label: Counter[str] = field(default_factory=Counter)
    rows_by_label: Counter[str] = field(default_factory=Counter)
    rows_skipped: int = 0
    files_unchanged: int = 0
    files_skipped: int = 0

    def add(self, other: "IngestResult") -> None:
        self.files_by_label.update(other.files_by_label)
        self.rows_by_label.update(other.rows_by_label)
        self.rows_skipped += other.rows_skipped
        self.files_unchanged += other.files_unchanged
        self.files_skipped += other.files_skipped

    def describe(self) -> str:
        lines = [
            f"Loaded {counted(files, label)}"
            + (f" ({counted(rows, 'row')})" if (rows := self.rows_by_label[label]) else "")
            for label, files in self.files_by_label.items()
        ]
        if self.rows_skipped:
            lines.append(f"Skipped {counted(self.rows_skipped, 'bad row')}")
        if self.files_unchanged:
            lines.append(f"Already loaded: {counted(self.files_unchanged, 'file')}")
        if self.files_skipped:
            lines.append(f"Skipped {counted(self.files_skipped, 'other file')}")
        return "\n".join(lines)


_ROWS_IN_PYTHON = 50_000


class NewRows:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tables: dict[Table, str] = {}
        self._waiting: defaultdict[Table, list[Row]] = defaultdict(list)

    def add(self, table: Table, rows: list[Row]) -> None:
        """Buffers rows, since a query for each of many job logs costs more than reading it."""
        self._waiting[table] += rows
        if len(self._waiting[table]) >= _ROWS_IN_PYTHON:
            self._flush(table)

    def add_query(self, table: Table, query: str) -> None:
        if table in self._tables:
            self._connection.execute(f"insert into {self._tables[table]} {query}")
        else:
            self._connection.execute(f"create temp table new_{table.name} as {query}")
            self._tables[table] = f"new_{table.name}"

    def tables(self) -> dict[Table, str]:
        """Each table, with the name that its new rows have in SQL."""
        for table in list(self._waiting):
            self._flush(table)
        return self._tables

    def _flush(self, table: Table) -> None:
        if rows := self._waiting.pop(table):
            create_table(self._connection, "waiting_rows", table.column_types, rows)
            self.add_query(table, "from waiting_rows")


_SMALL_TABLES = [
    table for table in STORED_TABLES if table is not SAMPLES and "source_id" in table.column_names
]


class Changes:
    def __init__(
        self, store: Store, connection: Connection, scratch: Path, memory_limit_mb: int
    ) -> None:
        self._store, self.connection, self.scratch = store, connection, scratch
        self.known = KnownSources(store, connection)
        self.bills = BillVersions(store, connection, scratch)
        self.samples = SampleDays(store, connection, scratch, memory_limit_mb)
        self.rows = NewRows(connection)
        self.withdrawn_ids: list[str] = []
        self.result = IngestResult()

    def typed(self, table: Table, query: str, source: Row) -> str:
        labelled = (
            f"select {literal(source['source_id'])} as source_id, "
            f"{literal(source['format'])} as format, "
            f"columns(lambda name: name not in ('source_id', 'format')) from ({query})"
        )
        present = column_names(self.connection, labelled)
        return f"select {table.select_list(present)} from ({labelled})"

    def keep(self, table: Table, query: str, source: Row) -> None:
        if table is SAMPLES:
            self.samples.add_query(query, source)
        else:
            self.rows.add_query(table, self.typed(table, query, source))

    def list_source(
        self,
        source: Row,
        tables: Iterable[Table],
        rows_read: int,
        rows_skipped: int,
        warnings: list[str],
    ) -> None:
        listed_source = {
            **source,
            "tables": sorted({table.name for table in tables}),
            "ingest_number": self._store.ingests + 1,
            "rows_read": rows_read,
            "rows_skipped": rows_skipped,
            "warnings": warnings,
        }
        self.rows.add(SOURCES, [listed_source])
        self.result.files_by_label[source["label"]] += 1
        self.result.rows_by_label[source["label"]] += rows_read
        self.result.rows_skipped += rows_skipped

    def has_pruned_samples(self, source_ids: Collection[str]) -> bool:
        return bool(_first_pruned(self._store, self.connection, source_ids))

    def commit(self, mode: LoadMode, collected: dict[str, Row], progress: Progress) -> None:
        before = list(self._store.live)
        _refuse_to_withdraw_pruned(self._store, self.connection, self.withdrawn_ids)
        self._withdraw()
        self.bills.settle(mode, progress)
        self.samples.merge(self.withdrawn_ids, progress)
        for table, name in self.rows.tables().items():
            if fetch_value(self.connection, f"select count(*) from {name}"):
                self._add_file(table, f"from {name}")
        if POD_LISTINGS in self.rows.tables():
            thin_snapshots(self._store, self.connection, self.scratch)
        mergeable = [table for table in _SMALL_TABLES if table is not BILL_LINES]
        merge_small_files(self._store, self.connection, mergeable, self.scratch)
        self._store.collected.update(collected)
        if self._store.live != before or collected:
            self._store.commit(self.scratch)

    def _withdraw(self) -> None:
        """Removes the rows of files that were read again. `SampleDays` handles their samples."""
        for table in _SMALL_TABLES:
            for file in self._store.files_from(self.connection, table, self.withdrawn_ids):
                rows = self._store.select(table, [file])
                self._store.remove(file)
                if table is not BILL_LINES:  # whose files each have one source
                    self._add_file(table, f"from ({rows}) where not {is_from(self.withdrawn_ids)}")

    def _add_file(self, table: Table, query: str) -> None:
        path = write_parquet(self.connection, query, self.scratch)
        self._store.add(self._store.stage(table, f"{self._store.ingests + 1:06}", path))


def _first_pruned(store: Store, connection: Connection, source_ids: Collection[str]) -> list[Row]:
    if not source_ids or not store.files(PRUNED_DAYS):
        return []
    return fetch_rows(
        connection,
        f"""
        select path, max(day) as day
        from (select day, unnest(source_ids) as source_id from ({store.select(PRUNED_DAYS)}))
        join ({store.select(SOURCES)}) using (source_id)
        where {is_from(source_ids)} group by path order by path limit 1
        """,
    )


def _refuse_to_withdraw_pruned(
    store: Store, connection: Connection, source_ids: Collection[str]
) -> None:
    """Pruned readings cannot be removed from slices, so reloading their file would count twice."""
    if found := _first_pruned(store, connection, source_ids):
        raise GpuledgerError(
            f"Cannot replace what was loaded from {found[0]['path']}: its samples up to "
            f"{found[0]['day']} have been pruned. Leave out --replace and any changed option, or "
            "load your files into a new home."
        )
