"""Reads the files of one ingest, and reports every file that it refuses."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import duckdb

from gpuledger.collectors.billing.manifests import Manifest, read_manifests
from gpuledger.collectors.collector import Batch
from gpuledger.collectors.parsing.files import InputFile, storable
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading, SampleFile
from gpuledger.collectors.parsing.text import doubt_about, take_snapshot
from gpuledger.collectors.registry import LABELS, READERS, Recognised, recognise
from gpuledger.collectors.telemetry.common import drop_torn_line
from gpuledger.models.database import Row, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.settings.mappings import AnyMapping
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.ingest.loaded_files import Admission, options_of, starts_of
from gpuledger.pipelines.ingest.sample_files import Outcome, in_tasks, run_tasks
from gpuledger.pipelines.ingest.tails import earlier_part, write_tail
from gpuledger.pipelines.ingest.transaction import Changes
from gpuledger.pipelines.ingest.validation import first_implausible
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import write_parquet
from gpuledger.reports.formats import counted, listed

_MAX_REFUSALS_SHOWN = 10
_DAMAGE_ERRORS = (duckdb.Error, duckdb.InvalidInputException, duckdb.SerializationException)


@dataclass(frozen=True)
class _Waiting:
    reader: Reader
    reading: Reading
    admission: Admission
    earlier_part: Row | None
    """Set if the fast path has only the rest of the file."""


class FileIngest:
    def __init__(
        self, changes: Changes, batch: Batch, mappings: dict[str, AnyMapping], progress: Progress
    ) -> None:
        self._changes, self._mappings, self._progress = changes, mappings, progress
        self._connection, self._scratch = changes.connection, changes.scratch
        self._options, self._mode = batch.options, batch.mode
        self._files = batch.files
        self._neighbours = {file.path: file for file in batch.files}
        self._files_by_id: dict[str, InputFile] = {}
        self._waiting: dict[Path, _Waiting] = {}
        """The files that are with the fast path, by the copy that it reads."""
        self._refusals: list[str] = []
        self._companions: dict[PurePath, list[InputFile]] = {}
        self._shared: dict[str, Any] = {}
        self._kept_options: defaultdict[str, list[str]] = defaultdict(list)
        self._has_found = False
        self._assumed_utc = 0
        self._assumed_hosts: set[str] = set()
        self._result = changes.result

    def read_all(self, may_find_nothing: bool, scheduler: str | None) -> None:
        manifests = read_manifests(self._files)
        self._changes.skipped.look_again(self._files)
        self._companions = _companions_in_folders(self._files)
        companions = {
            path
            for file in self._files
            for reader in READERS
            for path in reader.companions(file.path)
        } | {file.path for files in self._companions.values() for file in files}
        files = [file for file in self._files if file.path not in companions]
        tasks = in_tasks(self._read_all_but_samples(files, manifests), self._changes.samples)
        for outcome in run_tasks(tasks, scheduler, self._progress):
            self._finish_samples(outcome)
        refusals = self._refusals
        if len(refusals) > _MAX_REFUSALS_SHOWN:
            refusals[_MAX_REFUSALS_SHOWN:] = [f"{len(refusals):,} files were refused in all."]
        result, skipped = self._result, self._changes.skipped
        result.files_by_label = +result.files_by_label
        result.skipped_lines = skipped.lines(are_warnings=False)
        if not (refusals or self._has_found or may_find_nothing):
            refusals = skipped.lines(are_warnings=True) or [
                f"Found nothing to read in {len(files):,} files.",
                *result.skipped_lines,
                f"The formats that are read: {', '.join(LABELS)}.",
            ]
        if refusals:
            raise GpuledgerError("\n".join(refusals))
        for table, name in self._changes.rows.tables().items():
            self._refuse_implausible(table, name)
        for line in skipped.lines(are_warnings=True):
            self._progress.warn(line)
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
        if storable(str(file.path)) != str(file.path):
            self._skip(file, "its name is not UTF-8. Rename it.")
            return None
        file, successor_of = self._with_encoding(file)
        head = Head.of(file)
        last = self._changes.known.last_load(file.path)
        columns = self._options.columns or (options_of(last).get("columns") if last else None)
        found = recognise(head, replace(self._options, columns=columns), self._mappings)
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
            self._note_skipped(file, "its month's manifest does not list it.")
            return None

        self._has_found = True
        reader = found.reader
        form = "bytes" if head.is_parquet else reader.form
        beside = [self._neighbours.get(path) for path in reader.companions(file.path)]
        companions = [*filter(None, beside), *self._companions.get(file.path, ())]
        snapshot = take_snapshot(file, self._scratch / "snapshot", form, companions)
        if snapshot.is_cut_short and not reader.survives_truncation:
            raise GpuledgerError(f"{file} is cut short: its gzip data ends early. Copy it again.")
        if companions and reader.is_binary:  # a tracker's folder changes as its run goes on
            successor_of = last
        admission = self._changes.known.admit(
            file, snapshot, reader, self._options, self._mode, successor_of
        )
        if manifest or not file.path.is_absolute():  # the provider says which versions count
            admission = replace(admission, rivals=())
        # A manifest's delivery is compared as a whole, so its unchanged files are needed too.
        if admission.is_known and not (is_bill and (manifest or self._mode != "auto")):
            self._changes.admissions += [admission] * bool(admission.rivals)
            self._account_for_known(file, admission.source)
            return None
        admission, keeps_samples = self._around_pruned_samples(admission, reader)
        self._changes.admissions += [admission] * bool(admission.replaces or admission.rivals)
        reading = Reading(
            head,
            found.layout,
            snapshot,
            admission.options,
            self._connection,
            self._neighbours,
            companions,
            self._shared,
        )
        reading.warnings += [found.warning] if found.warning else []
        if snapshot.is_cut_short:
            reading.warnings.append("its gzip data ends early. It was read as far as it goes.")
        if form in ("table", "document"):  # no text of a job log is kept
            self._say_how_it_was_decoded(reading)
        if reader.clean_samples:
            return reader, self._set_aside(reader, reading, admission)
        self._make_way(admission)
        reader.read(reading)
        if keeps_samples:
            reading.queries.pop(SAMPLES, None)
        self._keep_rows(reading, admission, manifest)
        self._account_for(reading, admission)
        return None

    def _with_encoding(self, file: InputFile) -> tuple[InputFile, Row | None]:
        """Also gives the earlier load of its bytes, if they are now to be decoded differently."""
        given, last = self._options.encoding, self._changes.known.last_load(file.path)
        before = options_of(last).get("encoding") if last else None
        if last and before != given:
            as_before = replace(file, encoding=before)
            if starts_of(take_snapshot(as_before, self._scratch / "snapshot", "text"), [last]):
                return replace(file, encoding=given or before), last
        return replace(file, encoding=given) if given else file, None

    def _say_how_it_was_decoded(self, reading: Reading) -> None:
        decoding, was_given = reading.snapshot.decoding, bool(reading.file.encoding)
        if doubt := doubt_about(decoding, was_given):
            reading.warnings.append(doubt)
        elif decoding.encoding == "utf_16" and not was_given:
            self._progress.note(f"{reading.file} was read as UTF-16.")

    def _around_pruned_samples(
        self, admission: Admission, reader: Reader
    ) -> tuple[Admission, bool]:
        """Pruned samples cannot be replaced, but a run can still gain its progress, and a log can
        grow. Also tells whether the stored samples are kept in place of the file's."""
        source, replaces = admission.source, admission.replaces
        if not self._changes.has_pruned_samples([each["source_id"] for each in replaces]):
            return admission, False
        is_tracker = reader.all_options == ("log_patterns",)
        if is_tracker or all(each["options"] == source["options"] for each in replaces):
            is_same = all(each["sha256"] == source["sha256"] for each in replaces)
            return replace(admission, replaces=()), is_tracker and is_same
        return admission, False

    def _make_way(self, admission: Admission) -> None:
        """For a file that is read whole again under its earlier id."""
        if admission.continues:
            source_id = admission.source["source_id"]
            if self._changes.has_pruned_samples([source_id]):
                self._changes.renew(source_id)
            else:
                self._changes.withdrawn_ids.append(source_id)

    def _set_aside(self, reader: Reader, reading: Reading, admission: Admission) -> SampleFile:
        earlier = admission.continues
        is_intact = earlier and not self._changes.known.is_damaged(earlier)
        part = earlier_part(earlier, reading) if earlier and is_intact else None
        drop_torn_line(reading)
        path = reading.snapshot.path.rename(self._scratch / uuid.uuid4().hex)
        reading.snapshot = replace(reading.snapshot, path=path)
        if part:
            path = write_tail(reading, part)
        self._waiting[path] = _Waiting(reader, reading, admission, part)
        self._result.files_by_label[reader.label] += 0  # formats are listed in the order found
        source_id, subject = admission.source["source_id"], admission.source["subject"]
        return SampleFile(path, reading.layout, reading.options, source_id, subject)

    def _finish_samples(self, outcome: Outcome) -> None:
        self._changes.samples.add(outcome.spilled or ())
        for file in outcome.files:
            waiting = self._waiting.pop(file.path)
            reading, admission = waiting.reading, waiting.admission
            part = None if outcome.spilled is None else waiting.earlier_part
            if part:
                self._changes.renew(file.source_id)
            else:
                self._make_way(admission)
            with self._noting_refusal(reading.file):
                if outcome.spilled is None:
                    waiting.reader.read(reading)
                    self._keep_rows(reading, admission, None)
                else:
                    reading.rows[SAMPLES], reading.rows_read = [], file.rows_read
                    reading.assumed_utc, reading.assumed_host = file.assumed_utc, file.assumed_host
                self._account_for(reading, admission, part)
            for path in {file.path, reading.snapshot.path}:
                path.unlink()

    def _skip(self, file: InputFile, hint: str | None) -> None:
        if hint and file.is_named:
            raise GpuledgerError(f"Cannot read {file}: {hint}")
        reason = hint or "it is in no format that is read."
        self._note_skipped(file, reason, is_warning=bool(hint) or file.is_named)

    def _note_skipped(self, file: InputFile, reason: str, is_warning: bool = False) -> None:
        self._result.files_skipped += 1
        self._changes.skipped.add(file, reason, is_warning)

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

    def _account_for_known(self, file: InputFile, source: Row) -> None:
        if source.get("tables") == []:
            self._note_skipped(file, _why_empty(source))
        else:
            self._result.files_unchanged += 1

    def _account_for(self, reading: Reading, admission: Admission, part: Row | None = None) -> None:
        source = admission.source
        if admission.is_known:
            self._account_for_known(reading.file, source)
            return
        tables = [*reading.rows, *reading.queries]
        if reading.shows_nothing or not (reading.rows_read or any(reading.rows.values())):
            tables = []
            self._note_skipped(reading.file, _why_empty(source))
        self._changes.list_source(
            source, tables, reading.rows_read, reading.rows_skipped, reading.warnings, part
        )
        for name, value in options_of(source).items():
            if not getattr(self._options, name):
                self._kept_options[f"--{name.replace('_', '-')} {value}"].append(str(reading.file))
        self._assumed_utc += reading.assumed_utc
        if reading.assumed_host:
            self._assumed_hosts.add(reading.assumed_host)
        for warning in reading.warnings:
            self._progress.warn(f"{reading.file}: {warning}")

    def _say_what_was_assumed(self) -> None:
        for option, names in self._kept_options.items():
            self._progress.note(f"{option} was kept from the last load of {listed(names)}.")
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


def _why_empty(source: Row) -> str:
    if source["format"] == "job_log":
        return "it is named like a job log, but shows no training step and no ending."
    return f"it was read as {source['label']}, but has no row to load."


def _companions_in_folders(files: Sequence[InputFile]) -> dict[PurePath, list[InputFile]]:
    """By the file that they are read with."""
    owners = {
        folder: file.path
        for file in files
        for reader in READERS
        for folder in reader.companion_folders(file.path)
    }
    found = defaultdict(list)
    for file in files if owners else ():
        if owner := next((owners[each] for each in file.path.parents if each in owners), None):
            found[owner].append(file)
    return found
