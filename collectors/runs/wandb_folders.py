"""The folders that W&B leaves on the training machine: `wandb/run-*` and `wandb/offline-run-*`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path, PurePath

from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading, ReadOptions
from gpuledger.collectors.runs import wandb_values
from gpuledger.collectors.runs.progress_rows import patterns_from, scanned
from gpuledger.collectors.runs.tracker_history import (
    as_float,
    as_ms,
    flat_settings,
    logged_steps,
    role_of,
)
from gpuledger.collectors.runs.tracker_runs import (
    TrackerRun,
    from_epoch,
    from_iso,
    give_run,
)
from gpuledger.collectors.runs.wandb_records import MAGIC, Message, read_records
from gpuledger.collectors.runs.wandb_values import json_object
from gpuledger.models.database import Row

_RUN_FOLDER = re.compile(r"(?:offline-run|dryrun|run)-\d{8}_\d{6}-(.+)|latest-run")
_RUN_FILE = re.compile(r"run-(.+)\.wandb(?:\.gz)?")
_METADATA = "wandb-metadata.json"
_SUMMARY = "wandb-summary.json"
_EVENTS = ("wandb-events.jsonl", "system.jsonl")
_LOGS = ("output.log", "output.tail.log")
_CHUNK_BYTES = 1 << 20
_INTERRUPTED_EXIT_CODES = (255, 130)
# The fields of wandb_internal.Record.
_HISTORY, _OUTPUT, _CONFIG, _STATS, _OUTPUT_RAW, _RUN, _EXIT = 2, 4, 5, 7, 13, 17, 18
_PREEMPTING, _ENVIRONMENT = 23, 26


def is_wandb_log(path: PurePath) -> bool:
    """W&B gives its logs the same names in every run, so such a name is not a run's id."""
    is_debug_log = path.parent.name == "wandb" and path.name.startswith("debug")
    return is_debug_log or (
        path.name.startswith(("debug", "output"))
        and any(_RUN_FOLDER.fullmatch(part) for part in path.parts[-3:-1])
    )


def _sniffs(head: Head) -> bool:
    name = head.file.path.name
    # A run that was killed early leaves its run file empty.
    return head.start.startswith(MAGIC) or name == _METADATA or bool(_RUN_FILE.fullmatch(name))


def _companions(path: PurePath) -> list[PurePath]:
    names = (_SUMMARY, *_EVENTS, *_LOGS)
    if path.name == _METADATA:
        return [path.with_name(name) for name in names]
    if _RUN_FILE.fullmatch(path.name):
        folders = (path.parent / "files", path.parent)
        return [folder / name for folder in folders for name in (_METADATA, *names)]
    return []


def _run_id_of(file: InputFile, options: ReadOptions | None = None) -> str:
    if match := _RUN_FILE.fullmatch(file.path.name):
        return match[1]
    folder = file.path.parent.parent if file.path.parent.name == "files" else file.path.parent
    name = Path(folder).resolve().name  # `latest-run` is a link
    match = _RUN_FOLDER.fullmatch(name)
    return (match and match[1]) or name


class _Folder:
    def __init__(self, reading: Reading) -> None:
        self._patterns = patterns_from(reading.options.log_patterns)
        self.run = TrackerRun("wandb", _run_id_of(reading.file), scan=LogScan(self._patterns))
        self._reading = reading
        self._files = {
            path.name: reading.neighbours[path]
            for path in (reading.file.path, *_companions(reading.file.path))
            if path in reading.neighbours
        }
        self._seen_at: list[datetime | None] = []
        self._runtime: timedelta | None = None
        self._is_resumed = self._is_preempted = self._has_output = self._has_history = False

    def read(self) -> TrackerRun:
        run = self.run
        metadata = json_object(b"".join(self._lines(_METADATA)))
        wandb_values.take_metadata(run, metadata)
        summary = json_object(b"".join(self._lines(_SUMMARY)))
        self._runtime = wandb_values.runtime_of(summary)
        self._seen_at += (
            from_iso(metadata.get("heartbeatAt")),
            from_epoch(summary.get("_timestamp")),
        )
        if isinstance(metadata.get("exitcode"), int):  # the oldest clients
            self._take_exit_code(metadata["exitcode"])
        if self._reading.file.path.name != _METADATA:
            self._read_run_file()
        for name in _EVENTS:
            for line in self._lines(name):
                wandb_values.take_event(run, json_object(line))
        if self._is_preempted and run.outcome != "completed":
            run.outcome = "preempted"
        self._read_logs()
        logged_at = from_epoch(summary.get("_timestamp"))
        for step in logged_steps(summary, logged_at) if logged_at and not self._has_history else ():
            run.scan.take_metric(*step)
        # A resumed run's runtime includes its earlier attempts.
        if run.started_at and self._runtime and not self._is_resumed:
            self._seen_at.append(run.started_at + self._runtime)
        run.ended_at = max(filter(None, self._seen_at), default=None)
        return run

    def _lines(self, name: str) -> Iterator[bytes]:
        if name in self._files:
            with suppress(EOFError), self._files[name].open() as stream:
                yield from stream

    def _chunks(self, name: str) -> Iterator[bytes]:
        with suppress(EOFError), self._files[name].open() as stream:
            yield from iter(partial(stream.read1, _CHUNK_BYTES), b"")  # type: ignore[attr-defined]

    def _read_logs(self) -> None:
        """The run file has the same output with its times, but a kill may have cut it short."""
        run, names = self.run, [name for name in _LOGS if name in self._files]
        if names and not self._has_output:
            for chunk in self._chunks(names.pop(0)):
                run.scan.feed(chunk)
        run.scan.end_lines()
        wandb_values.take_ending(run, run.scan.ending())
        for name in names:
            if run.outcome in ("failed", "unknown"):
                wandb_values.take_ending(run, scanned(self._chunks(name), self._patterns).ending())

    def _read_run_file(self) -> None:
        latest: dict[int, bytes] = {}
        damaged = 0
        with self._reading.snapshot.path.open("rb") as stream:
            for record in read_records(stream):
                if record is None:
                    damaged += 1
                    continue
                for kind, (content, *_) in record.parts.items():
                    latest[kind] = content
                    self._take_record(kind, content)
        self._is_preempted = _PREEMPTING in latest
        self._seen_at += (
            Message(latest.get(kind, b"")).time(2) for kind in (_OUTPUT, _OUTPUT_RAW, _STATS)
        )
        self._seen_at.append(_logged_at(_items(Message(latest.get(_HISTORY, b"")))))
        if damaged:
            self._reading.skip_rows(damaged, f"torn or damaged records: {damaged:,}")

    def _take_record(self, kind: int, content: bytes) -> None:
        run = self.run
        if kind in (_OUTPUT, _OUTPUT_RAW):
            output = Message(content)
            written_at, self._has_output = output.time(2), True
            run.scan.feed(
                output.raw(3), as_ms(written_at) if written_at else None, output.integer(1) % 2
            )
        elif kind == _HISTORY:
            row = _items(Message(content))
            logged_at = _logged_at(row)
            for step in logged_steps(row, logged_at) if logged_at else ():
                run.scan.take_metric(*step)
                self._has_history = True
        elif kind == _CONFIG:
            _take_config(run, Message(content))
        elif kind == _STATS and (ts := (stats := Message(content)).time(2)):
            items = (Message(item) for item in stats.parts[3] if b"gpu." in item)
            wandb_values.take_metrics(
                run, ts, {item.text(1): as_float(item.text(16)) for item in items}
            )
        elif kind == _ENVIRONMENT:
            wandb_values.take_metadata(run, _as_metadata(Message(content)))
        elif kind == _RUN:
            record = Message(content)
            run.run_id, run.host = record.text(1) or run.run_id, run.host or record.text(13) or None
            run.started_at = run.started_at or record.time(17)
            _take_config(run, Message(record.raw(4)))
            self._is_resumed |= bool(record.integer(18))
            wandb_values.take_names(
                run, record.text(3), record.text(6), record.text(12), record.texts(10)
            )
        elif kind == _EXIT:
            record = Message(content)
            self._runtime = wandb_values.as_runtime(record.integer(2)) or self._runtime
            if not record.integer(3):  # else this process left a run that others go on with
                self._take_exit_code(record.integer(1))

    def _take_exit_code(self, code: int) -> None:
        self.run.labels["exit_code"] = str(code)
        failure = "cancelled" if code in _INTERRUPTED_EXIT_CODES else "failed"
        self.run.outcome = failure if code else "completed"


def _key(item: Message) -> str:
    return item.text(1) or "/".join(item.texts(2))


def _items(history: Message) -> Row:
    """The values of a history record that bear on progress, as JSON."""
    items = ((_key(item), item) for item in history.messages(1))
    return {key: item.text(16).strip('"') for key, item in items if key[:1] == "_" or role_of(key)}


def _logged_at(row: Row) -> datetime | None:
    return from_epoch(as_float(row.get("_timestamp")))


def _take_config(run: TrackerRun, config: Message) -> None:
    for item in config.messages(1):
        value = json_object(b'{"value": %b}' % item.raw(16))
        run.config[_key(item)] = value
        run.scan.configure(flat_settings({_key(item): value}))


def _as_metadata(environment: Message) -> Row:
    """Newer clients write no wandb-metadata.json while offline, but this record."""
    return {
        "os": environment.text(1),
        "startedAt": environment.time(3),
        "args": environment.texts(5),
        "docker": environment.text(4),
        "program": environment.text(6),
        "codePath": environment.text(7),
        "host": environment.text(12),
        "username": environment.text(13),
        "colab": environment.text(15),
        "gpu": environment.text(18),
        "gpu_count": environment.integer(19),
        "gpu_nvidia": [
            {"name": gpu.text(1), "memoryTotal": gpu.integer(2), "uuid": gpu.text(5)}
            for gpu in environment.messages(24)
        ],
        "slurm": {entry.text(1): entry.text(2) for entry in environment.messages(27)},
    }


def _read(reading: Reading) -> None:
    run = _Folder(reading).read()
    if not run.started_at:
        reading.skip_rows(1, "a run whose start is not recorded")
    give_run(reading, run)


READERS = (
    Reader(
        "wandb",
        "W&B run",
        signature=(),
        read=_read,
        subject=_run_id_of,
        options=("log_patterns",),
        survives_truncation=True,
        sniffs=_sniffs,
        is_binary=True,
        companions=_companions,
    ),
)
