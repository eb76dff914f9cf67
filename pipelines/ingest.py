"""Loads files into the record. Either all of them are stored, or nothing is changed."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

import duckdb

from gpuledger.collectors.billing.manifests import Manifest, read_manifests
from gpuledger.collectors.collector import Batch, Rows
from gpuledger.collectors.files import InputFile, find_files
from gpuledger.collectors.layouts import Head
from gpuledger.collectors.reader import LoadMode, NotCleanError, Reader, Reading, ReadOptions
from gpuledger.collectors.registry import LABELS, READERS, Recognised, recognise
from gpuledger.collectors.text import take_snapshot
from gpuledger.models.database import (
    Connection,
    Row,
    column_names,
    connect,
    create_table,
    fetch_value,
    literal,
    read_parquet,
)
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.ledger import define_macros
from gpuledger.models.schema import Table
from gpuledger.models.settings import load_settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.bill_versions import BillVersions
from gpuledger.pipelines.compaction import merge_small_files
from gpuledger.pipelines.home import Home
from gpuledger.pipelines.ingest_result import IngestResult as IngestResult
from gpuledger.pipelines.new_rows import NewRows
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.retention import refuse_to_withdraw_pruned
from gpuledger.pipelines.sample_days import SampleDays
from gpuledger.pipelines.sources import Admission, KnownSources
from gpuledger.pipelines.spans import first_implausible, is_implausible
from gpuledger.pipelines.store import Store, is_from, write_parquet
from gpuledger.reports.formats import counted, listed

_SMALL_TABLES = [
    table for table in STORED_TABLES if table is not SAMPLES and "source_id" in table.column_names
]
_MAX_REFUSALS_SHOWN = 10
_DAMAGE_ERRORS = (duckdb.Error, duckdb.InvalidInputException, duckdb.SerializationException)
_MB_PER_SQL_THREAD = 200


def ingest(
    home: Home,
    paths: Sequence[Path],
    options: ReadOptions,
    mode: LoadMode,
    progress: Progress,
) -> IngestResult:
    batch = Batch(files_under(home, paths), options=options, mode=mode)
    if not batch.files:
        raise GpuledgerError(f"Found nothing to read: {listed([*map(str, paths)])} holds no files.")
    return store_batch(home, batch, progress)


def files_under(home: Home, paths: Sequence[Path]) -> list[InputFile]:
    # A home's own Parquet would pass for plain samples.
    return find_files(paths, lambda folder: folder == home.folder or _is_a_home(folder))


def store_batch(
    home: Home, batch: Batch, progress: Progress, collected: dict[str, Row] | None = None
) -> IngestResult:
    """`collected` is the state of the source that the batch came from, under its name."""
    memory_limit_mb = load_settings(home.settings_file).build.memory_limit_mb
    with home.writing(progress) as scratch, connect(scratch / "spill") as connection:
        _limit_memory(connection, memory_limit_mb)
        define_macros(connection)
        store = Store(home)
        is_real = batch.rows or any(
            not file.path.is_relative_to(home.demo_exports) for file in batch.files
        )
        replaces_demo = store.is_simulated and is_real
        if replaces_demo:
            store.clear()
            store.is_simulated = False
        try:
            run = _Ingest(store, connection, scratch, batch, memory_limit_mb, progress)
            run.read_all(list(batch.files), may_find_nothing=collected is not None)
            if batch.rows:
                run.take_rows(batch.rows, f"source {', '.join(collected or ())}")
            if replaces_demo and not run.result.files_by_label:
                return run.result
            run.commit(collected or {})
        except (GpuledgerError, duckdb.IOException, duckdb.InvalidInputException) as error:
            raise GpuledgerError(f"{error}\nNothing was changed.") from None
        except duckdb.OutOfMemoryException:
            raise GpuledgerError(
                f"These files need more than {memory_limit_mb:,} MB of memory. Raise "
                "`memory_limit_mb` under [build], or load fewer at once.\nNothing was changed."
            ) from None
        if replaces_demo:
            home.demo_settings_file.unlink(missing_ok=True)
            progress.note("Your files took the place of the demo's simulated data in this home.")
        return run.result


def _limit_memory(connection: Connection, limit_mb: int) -> None:
    """DuckDB spills to disk past its share. The rest is for the libraries and for sorting."""
    share_mb = limit_mb * 2 // 5
    threads = f"least(current_setting('threads'), {max(1, share_mb // _MB_PER_SQL_THREAD)})"
    connection.execute(f"set memory_limit = '{share_mb}MB'; set threads = {threads}")


def _is_a_home(folder: Path) -> bool:
    return Home(folder).index_file.exists() and (Home(folder).data / SOURCES.name).exists()


class _Ingest:
    def __init__(
        self,
        store: Store,
        connection: Connection,
        scratch: Path,
        batch: Batch,
        memory_limit_mb: int,
        progress: Progress,
    ) -> None:
        self._store, self._connection, self._scratch = store, connection, scratch
        self._options, self._mode, self._progress = batch.options, batch.mode, progress
        self._known = KnownSources(store, connection)
        self._bills = BillVersions(store, connection, scratch)
        self._samples = SampleDays(store, connection, scratch, memory_limit_mb)
        self._rows = NewRows(connection)
        self._files_by_id: dict[str, InputFile] = {}
        self._withdrawn_ids: list[str] = []
        self._hints: list[str] = []
        self._neighbours: dict[PurePath, InputFile] = {}
        self._assumed_utc = 0
        self._assumed_hosts: set[str] = set()
        self.result = IngestResult()

    def read_all(self, files: list[InputFile], may_find_nothing: bool) -> None:
        manifests = read_manifests(files)
        self._neighbours = {file.path: file for file in files}
        companions = {
            path for file in files for reader in READERS for path in reader.companions(file.path)
        }
        files = [file for file in files if file.path not in companions]
        refusals = []
        for file in self._progress.track(files, len(files), "Reading files"):
            try:
                self._read_file(file, manifests)
            except GpuledgerError as error:
                refusals.append(str(error))
            except duckdb.Error as error:
                if type(error) not in _DAMAGE_ERRORS:
                    raise
                refusals.append(f"{file} is damaged: {str(error).splitlines()[0]}")
        if len(refusals) > _MAX_REFUSALS_SHOWN:
            refusals[_MAX_REFUSALS_SHOWN:] = [f"{len(refusals):,} files were refused in all."]
        has_found = refusals or self.result.files_by_label or self.result.files_unchanged
        if not (has_found or may_find_nothing):
            refusals = self._hints or [
                f"Found nothing to read in {len(files):,} files. The formats that are read: "
                f"{', '.join(LABELS)}."
            ]
        if refusals:
            raise GpuledgerError("\n".join(refusals))
        for hint in self._hints:
            self._progress.warn(hint)
        self._say_what_was_assumed()

    def take_rows(self, rows: Rows, origin: str) -> None:
        digest = hashlib.sha256()
        queries = {}
        for table, content in rows.tables.items():
            name = f"collected_{table.name}"
            if isinstance(content, list):
                create_table(self._connection, name, table.column_types, content)
            else:
                self._connection.register(name, content)
            queries[table] = f"from {name}"
            # Another DuckDB may hash otherwise, which only stores a repeated batch again.
            totals = f"select count(*), sum(hash(entry)) from {name} as entry"
            digest.update(repr((name, self._connection.execute(totals).fetchall())).encode())
        rows_read = max(map(len, rows.tables.values()), default=0)
        for warning in rows.warnings:
            self._progress.warn(f"{origin}: {warning}")
        if not rows_read or self._known.has(digest.hexdigest()):
            return
        source = {
            "source_id": digest.hexdigest()[:20],
            "path": origin,
            "sha256": digest.hexdigest(),
            "format": rows.format,
            "label": rows.label,
            "options": "{}",
        }
        for table, query in queries.items():
            typed = self._typed(table, query, source)
            # A refusal would stop the source for as long as its server has that record.
            if found := first_implausible(self._connection, table, f"({typed})"):
                self._progress.warn(f"{origin}: {found[1]}. Such records were left out.")
                query = f"from ({typed}) where not {is_implausible(table)}"
            self._keep(table, query, source)
        self._list_source(source, queries, rows_read, rows.rows_skipped, list(rows.warnings))

    def commit(self, collected: dict[str, Row]) -> None:
        before = list(self._store.live)
        refuse_to_withdraw_pruned(self._store, self._connection, self._withdrawn_ids)
        self._withdraw()
        self._bills.settle(self._mode, self._progress)
        self._samples.merge(self._withdrawn_ids, self._progress)
        for table, name in self._rows.tables().items():
            self._refuse_implausible(table, name)
            if fetch_value(self._connection, f"select count(*) from {name}"):
                self._add_file(table, f"from {name}")
        mergeable = [table for table in _SMALL_TABLES if table is not BILL_LINES]
        merge_small_files(self._store, self._connection, mergeable, self._scratch)
        self._store.collected.update(collected)
        if self._store.live != before or collected:
            self._store.commit(self._scratch)

    def _read_file(self, file: InputFile, manifests: list[Manifest]) -> None:
        if any(file is manifest.file for manifest in manifests):
            return
        head = Head.of(file)
        found = recognise(head, self._options)
        manifest = next((each for each in manifests if file.path in each.parts), None)
        if not isinstance(found, Recognised):
            if manifest and head.start:  # AWS may list an emptied part
                raise GpuledgerError(
                    f"{file} is listed in {manifest.file}, but is no bill: "
                    f"{found.hint or 'it is in no format that is read.'} Copy it again."
                )
            self._skip(file, found.hint)
            return
        is_bill = found.reader.is_bill
        if is_bill and not manifest and any(each.supersedes(file) for each in manifests):
            self._progress.note(f"{file} was left out: its month's manifest does not list it.")
            self.result.files_skipped += 1
            return

        form = "bytes" if head.is_parquet else found.reader.form
        companions = [
            self._neighbours[path]
            for path in found.reader.companions(file.path)
            if path in self._neighbours
        ]
        snapshot = take_snapshot(file, self._scratch / "snapshot", form, companions)
        if snapshot.is_cut_short and not found.reader.survives_truncation:
            raise GpuledgerError(f"{file} is cut short: its gzip data ends early. Copy it again.")
        reader = found.reader
        admission = self._known.admit(file, snapshot.sha256, reader, self._options, self._mode)
        # A manifest's delivery is weighed as a whole, so its unchanged parts are needed too.
        if admission.is_known and not (is_bill and (manifest or self._mode != "auto")):
            self.result.files_unchanged += 1
            return
        if admission.replaces:
            self._withdrawn_ids += [source["source_id"] for source in admission.replaces]
            self._progress.note(f"{file} takes the place of what was loaded from it before.")
        reading = Reading(
            head, found.layout, snapshot, admission.options, self._connection, self._neighbours
        )
        reading.warnings += [found.warning] if found.warning else []
        if snapshot.is_cut_short:
            reading.warnings.append("its gzip data ends early. It was read as far as it goes.")
        if not self._took_clean_samples(reader, reading, admission.source):
            reader.read(reading)
            self._keep_rows(reading, admission, manifest)
        self._account_for(reading, admission)

    def _took_clean_samples(self, reader: Reader, reading: Reading, source: Row) -> bool:
        if reader.clean_samples:
            with suppress(NotCleanError):
                self._samples.add(reader.clean_samples(reading), source)
                reading.rows[SAMPLES] = []
                return True
        return False

    def _skip(self, file: InputFile, hint: str | None) -> None:
        if hint and file.is_named:
            raise GpuledgerError(f"Cannot read {file}: {hint}")
        self.result.files_skipped += 1
        if hint or file.is_named:
            self._hints.append(f"Skipped {file}: {hint or 'it is in no format that is read.'}")

    def _keep_rows(self, reading: Reading, admission: Admission, manifest: Manifest | None) -> None:
        source_id = admission.source["source_id"]
        self._files_by_id[source_id] = reading.file
        for table, rows in reading.rows.items():
            for row in rows:
                row["source_id"] = source_id
            self._rows.add(table, rows)
        for table, query in reading.queries.items():
            if table is BILL_LINES:
                typed = self._typed(table, query, admission.source)
                lines = write_parquet(self._connection, typed, self._scratch)
                self._refuse_implausible(table, read_parquet([lines]))
                self._bills.add(lines, source_id, reading.file, manifest, admission.is_known)
            else:
                self._keep(table, query, admission.source)

    def _refuse_implausible(self, table: Table, rows: str) -> None:
        if found := first_implausible(self._connection, table, rows):
            source_id, complaint = found
            raise GpuledgerError(f"{self._files_by_id[source_id]}: {complaint}. Correct it.")

    def _typed(self, table: Table, query: str, source: Row) -> str:
        labelled = (
            f"select {literal(source['source_id'])} as source_id, "
            f"{literal(source['format'])} as format, "
            f"columns(lambda name: name not in ('source_id', 'format')) from ({query})"
        )
        present = column_names(self._connection, labelled)
        return f"select {table.select_list(present)} from ({labelled})"

    def _keep(self, table: Table, query: str, source: Row) -> None:
        if table is SAMPLES:
            self._samples.add_query(query, source)
        else:
            self._rows.add_query(table, self._typed(table, query, source))

    def _list_source(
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
        self._rows.add(SOURCES, [listed_source])
        self.result.files_by_label[source["label"]] += 1
        self.result.rows_by_label[source["label"]] += rows_read
        self.result.rows_skipped += rows_skipped

    def _account_for(self, reading: Reading, admission: Admission) -> None:
        if admission.is_known:
            self.result.files_unchanged += 1
            return
        tables = [*reading.rows, *reading.queries]
        self._list_source(
            admission.source, tables, reading.rows_read, reading.rows_skipped, reading.warnings
        )
        self._assumed_utc += reading.assumed_utc
        if reading.assumed_host:
            self._assumed_hosts.add(reading.assumed_host)
        for warning in reading.warnings:
            self._progress.warn(f"{reading.file}: {warning}")

    def _say_what_was_assumed(self) -> None:
        if self._assumed_utc:
            files = counted(self._assumed_utc, "file")
            self._progress.note(
                f"Times with no zone in {files} were taken as UTC. If they are local, run this "
                "again with --timezone, for example --timezone Europe/Oslo."
            )
        if hosts := sorted(self._assumed_hosts):
            self._progress.note(
                f"Host names were taken from file or folder names: {listed(hosts)}. "
                "--host overrides that."
            )

    def _withdraw(self) -> None:
        """Takes out the rows of files that were read again. `SampleDays` sees to the samples."""
        for table in _SMALL_TABLES:
            for file in self._store.files_from(self._connection, table, self._withdrawn_ids):
                rows = self._store.select(table, [file])
                self._store.remove(file)
                if table is not BILL_LINES:  # whose files each have one source
                    self._add_file(table, f"from ({rows}) where not {is_from(self._withdrawn_ids)}")

    def _add_file(self, table: Table, query: str) -> None:
        path = write_parquet(self._connection, query, self._scratch)
        self._store.add(self._store.stage(table, f"{self._store.ingests + 1:06}", path))
