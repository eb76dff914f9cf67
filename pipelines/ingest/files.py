"""Reads the files of one ingest, and reports every file that it refuses."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

from gpuledger.collectors.billing.manifests import Manifest, read_manifests
from gpuledger.collectors.collector import Batch
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading, SampleFile
from gpuledger.collectors.parsing.text import take_snapshot
from gpuledger.collectors.registry import LABELS, READERS, Recognised, recognise
from gpuledger.collectors.telemetry.common import drop_torn_line
from gpuledger.models.database import read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.settings.mappings import CostMapping
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.ingest.loaded_files import Admission
from gpuledger.pipelines.ingest.sample_files import Outcome, in_tasks, run_tasks
from gpuledger.pipelines.ingest.transaction import Changes
from gpuledger.pipelines.ingest.validation import first_implausible
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import write_parquet
from gpuledger.reports.formats import counted, listed

_MAX_REFUSALS_SHOWN = 10
_DAMAGE_ERRORS = (duckdb.Error, duckdb.InvalidInputException, duckdb.SerializationException)


class FileIngest:
    def __init__(
        self, changes: Changes, batch: Batch, mappings: dict[str, CostMapping], progress: Progress
    ) -> None:
        self._changes, self._mappings, self._progress = changes, mappings, progress
        self._connection, self._scratch = changes.connection, changes.scratch
        self._options, self._mode = batch.options, batch.mode
        self._files = batch.files
        self._neighbours = {file.path: file for file in batch.files}
        self._files_by_id: dict[str, InputFile] = {}
        self._waiting: dict[Path, tuple[Reader, Reading, Admission]] = {}
        """The files that are with the fast path, by their snapshot."""
        self._refusals: list[str] = []
        self._hints: list[str] = []
        self._assumed_utc = 0
        self._assumed_hosts: set[str] = set()
        self._result = changes.result

    def read_all(self, may_find_nothing: bool, scheduler: str | None) -> None:
        manifests = read_manifests(self._files)
        companions = {
            path
            for file in self._files
            for reader in READERS
            for path in reader.companions(file.path)
        }
        files = [file for file in self._files if file.path not in companions]
        tasks = in_tasks(self._read_all_but_samples(files, manifests), self._changes.samples)
        for outcome in run_tasks(tasks, scheduler, self._progress):
            self._finish_samples(outcome)
        refusals = self._refusals
        if len(refusals) > _MAX_REFUSALS_SHOWN:
            refusals[_MAX_REFUSALS_SHOWN:] = [f"{len(refusals):,} files were refused in all."]
        has_found = refusals or self._result.files_by_label or self._result.files_unchanged
        if not (has_found or may_find_nothing):
            refusals = self._hints or [
                f"Found nothing to read in {len(files):,} files. The formats that are read: "
                f"{', '.join(LABELS)}."
            ]
        if refusals:
            raise GpuledgerError("\n".join(refusals))
        for table, name in self._changes.rows.tables().items():
            self._refuse_implausible(table, name)
        for hint in self._hints:
            self._progress.warn(hint)
        self._say_what_was_assumed()

    def _read_all_but_samples(
        self, files: list[InputFile], manifests: list[Manifest]
    ) -> Iterator[tuple[Reader, SampleFile]]:
        """Yields the files that are left to a fast path."""
        for file in self._progress.track(files, len(files), "Reading files"):
            left = None
            with self._noting_refusal(file):
                left = self._read_file(file, manifests)
            if left:
                yield left

    @contextmanager
    def _noting_refusal(self, file: InputFile) -> Iterator[None]:
        try:
            yield
        except GpuledgerError as error:
            self._refusals.append(str(error))
        except duckdb.Error as error:
            if type(error) not in _DAMAGE_ERRORS:
                raise
            self._refusals.append(f"{file} is damaged: {str(error).splitlines()[0]}")

    def _read_file(
        self, file: InputFile, manifests: list[Manifest]
    ) -> tuple[Reader, SampleFile] | None:
        if any(file is manifest.file for manifest in manifests):
            return None
        head = Head.of(file)
        found = recognise(head, self._options, self._mappings)
        manifest = next((each for each in manifests if file.path in each.parts), None)
        if not isinstance(found, Recognised):
            if manifest and head.start:  # AWS may list an emptied part
                raise GpuledgerError(
                    f"{file} is listed in {manifest.file}, but is no bill: "
                    f"{found.hint or 'it is in no format that is read.'} Copy it again."
                )
            self._skip(file, found.hint)
            return None
        is_bill = found.reader.is_bill
        if is_bill and not manifest and any(each.supersedes(file) for each in manifests):
            self._progress.note(f"{file} was left out: its month's manifest does not list it.")
            self._result.files_skipped += 1
            return None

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
        admission = self._changes.known.admit(
            file, snapshot.sha256, reader, self._options, self._mode
        )
        # A manifest's delivery is compared as a whole, so its unchanged files are needed too.
        if admission.is_known and not (is_bill and (manifest or self._mode != "auto")):
            self._result.files_unchanged += 1
            return None
        replaced_ids = [source["source_id"] for source in admission.replaces]
        # Pruned samples cannot be replaced, but their run can still gain its progress.
        keeps_samples = (
            reader.all_options == ("log_patterns",)
            and all(source["sha256"] == snapshot.sha256 for source in admission.replaces)
            and self._changes.has_pruned_samples(replaced_ids)
        )
        if replaced_ids and not keeps_samples:
            self._changes.withdrawn_ids += replaced_ids
            self._progress.note(f"{file} takes the place of what was loaded from it before.")
        reading = Reading(
            head, found.layout, snapshot, admission.options, self._connection, self._neighbours
        )
        reading.warnings += [found.warning] if found.warning else []
        if snapshot.is_cut_short:
            reading.warnings.append("its gzip data ends early. It was read as far as it goes.")
        if reader.clean_samples:
            return reader, self._set_aside(reader, reading, admission)
        reader.read(reading)
        if keeps_samples:
            reading.queries.pop(SAMPLES, None)
        self._keep_rows(reading, admission, manifest)
        self._account_for(reading, admission)
        return None

    def _set_aside(self, reader: Reader, reading: Reading, admission: Admission) -> SampleFile:
        drop_torn_line(reading)
        path = reading.snapshot.path.rename(self._scratch / uuid.uuid4().hex)
        reading.snapshot = replace(reading.snapshot, path=path)
        self._waiting[path] = reader, reading, admission
        self._result.files_by_label[reader.label] += 0  # formats are listed in the order found
        source_id, subject = admission.source["source_id"], admission.source["subject"]
        return SampleFile(path, reading.layout, reading.options, source_id, subject)

    def _finish_samples(self, outcome: Outcome) -> None:
        self._changes.samples.add(outcome.spilled or ())
        for file in outcome.files:
            reader, reading, admission = self._waiting.pop(file.path)
            with self._noting_refusal(reading.file):
                if outcome.spilled is None:
                    reader.read(reading)
                    self._keep_rows(reading, admission, None)
                else:
                    reading.rows[SAMPLES], reading.rows_read = [], file.rows_read
                    reading.assumed_utc, reading.assumed_host = file.assumed_utc, file.assumed_host
                self._account_for(reading, admission)
            file.path.unlink()

    def _skip(self, file: InputFile, hint: str | None) -> None:
        if hint and file.is_named:
            raise GpuledgerError(f"Cannot read {file}: {hint}")
        self._result.files_skipped += 1
        if hint or file.is_named:
            self._hints.append(f"Skipped {file}: {hint or 'it is in no format that is read.'}")

    def _keep_rows(self, reading: Reading, admission: Admission, manifest: Manifest | None) -> None:
        source_id = admission.source["source_id"]
        self._files_by_id[source_id] = reading.file
        for table, rows in reading.rows.items():
            for row in rows:
                row["source_id"] = source_id
            self._changes.rows.add(table, rows)
        for table, query in reading.queries.items():
            if table is BILL_LINES:
                typed = self._changes.typed(table, query, admission.source)
                lines = write_parquet(self._connection, typed, self._scratch)
                self._refuse_implausible(table, read_parquet([lines]))
                self._changes.bills.add(
                    lines, source_id, reading.file, manifest, admission.is_known
                )
            else:
                self._changes.keep(table, query, admission.source)

    def _refuse_implausible(self, table: Table, rows: str) -> None:
        if found := first_implausible(self._connection, table, rows):
            source_id, complaint = found
            raise GpuledgerError(f"{self._files_by_id[source_id]}: {complaint}. Correct it.")

    def _account_for(self, reading: Reading, admission: Admission) -> None:
        if admission.is_known:
            self._result.files_unchanged += 1
            return
        tables = [*reading.rows, *reading.queries]
        self._changes.list_source(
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
