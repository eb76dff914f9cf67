"""What one ingest adds to the raw store and takes out of it, until it is committed."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuledger.collectors.parsing.files import shown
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
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES, SHARED_SAMPLES
from gpuledger.models.stored.sources import LOST_ROWS_WARNING, SOURCES
from gpuledger.pipelines.ingest.bill_versions import BillVersions
from gpuledger.pipelines.ingest.corrections import (
    HAND_KEPT_COSTS,
    Given,
    describe,
    find_given,
    outdated,
)
from gpuledger.pipelines.ingest.loaded_files import Admission, KnownSources
from gpuledger.pipelines.ingest.mending import Damage, drop_damaged_files
from gpuledger.pipelines.ingest.samples import SampleDays
from gpuledger.pipelines.ingest.skipped_files import SkippedFiles
from gpuledger.pipelines.ingest.strays import stray_days, stray_warning, take_out_stray_records
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import Store, is_from, merge_small_files, write_parquet
from gpuledger.pipelines.storage.thinning import thin_snapshots
from gpuledger.reports.formats import counted, listed


@dataclass
class IngestResult:
    files_by_label: Counter[str] = field(default_factory=Counter)
    rows_by_label: Counter[str] = field(default_factory=Counter)
    rows_skipped: int = 0
    files_unchanged: int = 0
    files_skipped: int = 0
    skipped_lines: list[str] = field(default_factory=list, compare=False)
    """Names the skipped files that got no warning."""

    def add(self, other: "IngestResult") -> None:
        self.files_by_label.update(other.files_by_label)
        self.rows_by_label.update(other.rows_by_label)
        self.rows_skipped += other.rows_skipped
        self.files_unchanged += other.files_unchanged
        self.files_skipped += other.files_skipped
        self.skipped_lines += other.skipped_lines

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
        return "\n".join(
            [*lines, *(f"  {line.removeprefix('Skipped ')}" for line in self.skipped_lines)]
        )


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


_DAY_TABLES = (SAMPLES, SAMPLE_SERIES, SHARED_SAMPLES)
_SMALL_TABLES = [
    table
    for table in STORED_TABLES
    if table not in (*_DAY_TABLES, BILL_LINES) and "source_id" in table.column_names
]


class Changes:
    def __init__(
        self, store: Store, connection: Connection, scratch: Path, memory_limit_mb: int, mends: bool
    ) -> None:
        self.store, self.connection, self.scratch = store, connection, scratch
        self.damage = drop_damaged_files(store, connection) if mends else Damage()
        self.known = KnownSources(store, connection, self.damage.loads)
        self.bills = BillVersions(store, connection, scratch)
        self.samples = SampleDays(store, connection, scratch, memory_limit_mb)
        self.skipped = SkippedFiles(store, connection)
        self.rows = NewRows(connection)
        self.withdrawn_ids: list[str] = []
        """The loads whose stored rows all go. A load that is read again may be among them."""
        self.admissions: list[Admission] = []
        """The files that may take the place of earlier loads."""
        self.result = IngestResult()
        self._listed: dict[str, Row] = {}
        self._relisted: dict[str, Row] = {}
        self._renewed_ids: list[str] = []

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
        earlier_part: Row | None = None,
    ) -> None:
        """With `earlier_part`, only the rest was read. With no `tables`, it gave nothing."""
        before = earlier_part or {"rows_read": 0, "rows_skipped": 0, "warnings": []}
        listed_source = self._listed[source["source_id"]] = {
            **source,
            "tables": sorted({table.name for table in tables}),
            "ingest_number": self.store.ingests + 1,
            "rows_read": before["rows_read"] + rows_read,
            "rows_skipped": before["rows_skipped"] + rows_skipped,
            "warnings": before["warnings"] + warnings,
            "readings_by_day": before.get("readings_by_day"),
        }
        if listed_source["tables"]:
            self.result.files_by_label[source["label"]] += 1
            self.result.rows_by_label[source["label"]] += rows_read
        self.result.rows_skipped += rows_skipped

    def relist(self, source: Row) -> None:
        """Changes a load's row in `sources`, and leaves what it gave."""
        self._relisted[source["source_id"]] = source

    def renew(self, source_id: str) -> None:
        """Drops a load's stored rows other than its samples, to make way for its new ones."""
        self._renewed_ids.append(source_id)

    def has_pruned_samples(self, source_ids: Collection[str]) -> bool:
        return bool(_first_pruned(self.store, self.connection, source_ids))

    def given(self, source_ids: Collection[str]) -> dict[str, list[Given]]:
        """What these loads have in the store."""
        queries = [(table, self.store.select(table)) for table in (BILL_LINES, ATTEMPT_RECORDS)]
        samples = self.samples.stored_readings(source_ids)
        return find_given(self.connection, [(SAMPLES, samples), *queries], source_ids)

    def settle(self, mode: LoadMode, progress: Progress) -> None:
        """Works out the new state of the store, which stays unseen until `commit`."""
        self._leave_out_strays(progress)
        self._take_places(mode, progress)
        changed = {*self.withdrawn_ids, *self._listed}
        if self.damage.loads and changed.isdisjoint(self.damage.loads):
            paths = sorted({shown(row["path"]) for row in self.damage.loads.values()})
            raise GpuledgerError(
                f"{self.store.describe_damage(self.damage.files)} The originals are "
                f"{listed(paths)}; `gpuledger forget` takes out any that you no longer have."
            )
        for source_id, source in self.damage.loads.items():
            if source_id not in changed:
                self.relist(source)
                progress.warn(f"{shown(source['path'])}: {LOST_ROWS_WARNING}")
        _refuse_to_withdraw_pruned(self.store, self.connection, self.withdrawn_ids)
        self._withdraw()
        self.bills.settle(mode, self.withdrawn_ids, progress)
        day_tables = {table.name for table in _DAY_TABLES}
        damaged_days = {file.partition for file in self.damage.files if file.table in day_tables}
        self.samples.merge(self.withdrawn_ids, damaged_days, progress)
        self.rows.add(SOURCES, list((self._relisted | self._listed).values()))
        for table, name in self.rows.tables().items():
            if fetch_value(self.connection, f"select count(*) from {name}"):
                self._add_file(table, f"from {name}")
        if POD_LISTINGS in self.rows.tables():
            thin_snapshots(self.store, self.connection, self.scratch)
        self.skipped.save(self.scratch)
        merge_small_files(self.store, self.connection, _SMALL_TABLES, self.scratch)

    def commit(self, collected: dict[str, Row]) -> None:
        self.store.collected.update(collected)
        if self.store.has_changed or collected:
            self.store.commit(self.scratch)

    def _leave_out_strays(self, progress: Progress) -> None:
        found = []
        for source_id, source in self._listed.items():
            readings = self.samples.readings_by_day(source_id)
            readings.update(json.loads(source["readings_by_day"] or "{}"))
            if days := stray_days(readings):
                self.samples.leave_out(source_id, days)
                found.append((source, sum(map(readings.pop, days)), "reading", days))
            source["readings_by_day"] = json.dumps(readings, sort_keys=True)
        if records := self.rows.tables().get(ATTEMPT_RECORDS):
            for row in take_out_stray_records(self.connection, records):
                source = self._listed[row["source_id"]]
                found.append((source, row["count"], "job record", row["days"]))
        for source, count, noun, days in found:
            source["warnings"].append(stray_warning(count, noun, days))
            progress.warn(f"{shown(source['path'])}: {source['warnings'][-1]}")
            read = min(count, source["rows_read"])
            source["rows_read"] -= read
            source["rows_skipped"] += count
            self.result.rows_by_label[source["label"]] -= min(
                read, self.result.rows_by_label[source["label"]]
            )
            self.result.rows_skipped += count

    def _take_places(self, mode: LoadMode, progress: Progress) -> None:
        """Withdraws the earlier forms of the files that were read, and says what went."""
        ids = {
            source["source_id"]
            for each in self.admissions
            for source in (*each.replaces, *each.rivals, *[each.source] * bool(each.rivals))
        }
        stored = self.given(ids)
        given = stored | self._newly_given(ids, stored)
        for admission in self.admissions:
            name = shown(admission.source["path"])
            rivals = [each for each in admission.rivals if not self.known.is_claimed(each)]
            going = outdated(replace(admission, rivals=rivals), given, mode == "replace")
            staying = [each for each in rivals if each not in going]
            self.bills.spared_ids.update(each["source_id"] for each in staying)
            # A provider's bill is replaced month by month, and can be brought back.
            going = [
                each
                for each in going
                if BILL_LINES.name not in each["tables"] or each["format"] in HAND_KEPT_COSTS
            ]
            if going := [*admission.replaces, *going]:
                self.withdrawn_ids += [each["source_id"] for each in going]
                progress.note(
                    f"{name} takes the place of what was loaded from it before: "
                    f"{describe(going, stored)}."
                )
            staying = [each for each in staying if stored.get(each["source_id"])]
            if staying and not admission.is_known:
                (progress.note if mode == "replace" else progress.warn)(
                    f"{name} held other data before, which stays as it was loaded: "
                    f"{describe(staying, stored)}. To take that out too, `gpuledger forget` the "
                    "file and load it again."
                )

    def _newly_given(
        self, source_ids: set[str], stored: dict[str, list[Given]]
    ) -> dict[str, list[Given]]:
        new_ids = source_ids.intersection(self._listed)
        queries = [(table, f"from {name}") for table, name in self.rows.tables().items()]
        found = find_given(
            self.connection, [*queries, (BILL_LINES, self.bills.new_lines())], new_ids
        )
        for source_id in new_ids:
            found[source_id] += stored.get(source_id, []) + [
                Given(SAMPLES, tally.readings, tally.first_at, tally.last_at)
                for tally in self.samples.tallies.get(source_id, ())
            ]
        return found

    def _withdraw(self) -> None:
        """Removes the withdrawn loads' rows, other than samples and bills."""
        emptied = [*self.withdrawn_ids, *self._renewed_ids]
        for table in _SMALL_TABLES:
            ids = [*emptied, *self._relisted] if table is SOURCES else emptied
            for file in self.store.files_from(self.connection, table, ids):
                rest = f"from ({self.store.select(table, [file])}) where not {is_from(ids)}"
                self.store.remove(file)
                if self.connection.execute(f"{rest} limit 1").fetchall():
                    self._add_file(table, rest)
        gone = set(emptied)
        for path in [path for path, source_id in self.store.copies.items() if source_id in gone]:
            del self.store.copies[path]

    def _add_file(self, table: Table, query: str) -> None:
        path = write_parquet(self.connection, query, self.scratch)
        self.store.add(self.store.stage(table, f"{self.store.ingests + 1:06}", path))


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
            f"Cannot replace or forget what was loaded from {found[0]['path']}: its samples up to "
            f"{found[0]['day']} have been pruned. Leave out --replace and any changed option, or "
            "load your files into a new home."
        )
