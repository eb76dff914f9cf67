"""What one ingest adds to the record and takes out of it, until it is committed."""

from collections.abc import Iterable
from pathlib import Path

from gpuledger.collectors.reader import LoadMode
from gpuledger.models.database import Connection, Row, column_names, fetch_value, literal
from gpuledger.models.schema import Table
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.bill_versions import BillVersions
from gpuledger.pipelines.compaction import merge_small_files
from gpuledger.pipelines.ingest_result import IngestResult
from gpuledger.pipelines.new_rows import NewRows
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.retention import refuse_to_withdraw_pruned
from gpuledger.pipelines.sample_days import SampleDays
from gpuledger.pipelines.sources import KnownSources
from gpuledger.pipelines.store import Store, is_from, write_parquet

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

    def commit(self, mode: LoadMode, collected: dict[str, Row], progress: Progress) -> None:
        before = list(self._store.live)
        refuse_to_withdraw_pruned(self._store, self.connection, self.withdrawn_ids)
        self._withdraw()
        self.bills.settle(mode, progress)
        self.samples.merge(self.withdrawn_ids, progress)
        for table, name in self.rows.tables().items():
            if fetch_value(self.connection, f"select count(*) from {name}"):
                self._add_file(table, f"from {name}")
        mergeable = [table for table in _SMALL_TABLES if table is not BILL_LINES]
        merge_small_files(self._store, self.connection, mergeable, self.scratch)
        self._store.collected.update(collected)
        if self._store.live != before or collected:
            self._store.commit(self.scratch)

    def _withdraw(self) -> None:
        """Takes out the rows of files that were read again. `SampleDays` sees to the samples."""
        for table in _SMALL_TABLES:
            for file in self._store.files_from(self.connection, table, self.withdrawn_ids):
                rows = self._store.select(table, [file])
                self._store.remove(file)
                if table is not BILL_LINES:  # whose files each have one source
                    self._add_file(table, f"from ({rows}) where not {is_from(self.withdrawn_ids)}")

    def _add_file(self, table: Table, query: str) -> None:
        path = write_parquet(self.connection, query, self.scratch)
        self._store.add(self._store.stage(table, f"{self._store.ingests + 1:06}", path))
