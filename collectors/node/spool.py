"""Writes readings to a folder of segments.

A segment is JSON Lines: a header with the devices, then one line for each tick, each process
when it is first seen, and each change in a run. It is only ever appended to and never renamed, so
any copy of it is a prefix of every later copy, and a line counts once its line end is there.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuledger.collectors.node.messages import NodeError, Warnings
from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Recorder, Tick

VERSION_KEY = "gpuledger_spool"
VERSION = 1
DEFAULT_MAX_MIB = 512
SEGMENT_NAME = re.compile(
    r"(?P<stream>(?P<host_day>(?P<day>\d{4}-\d\d-\d\d)\.(?P<host>[\w-]+))"
    r"\.(?P<origin>agent|run)-[0-9a-f]+)\.(?P<number>\d{3,6})\.jsonl"
)

_HOUR_MS = 3_600_000
_MAX_SEGMENT_BYTES = 4 << 20
_MAX_WAITING_TICKS = 360


class SpoolWriter:
    """Raises no OSError. What cannot be written waits in memory, and the oldest of it is lost."""

    def __init__(
        self, folder: Path, recorder: Recorder, warnings: Warnings, max_mib: float = DEFAULT_MAX_MIB
    ) -> None:
        self._folder, self._recorder, self._warnings = folder, recorder, warnings
        self._max_bytes = int(max_mib * 2**20)
        self._segment_limit_bytes = min(_MAX_SEGMENT_BYTES, self._max_bytes // 8)
        self._writer_id = os.urandom(6).hex()
        self._waiting: deque[tuple[Tick, Mapping[str, Any] | None]] = deque(
            maxlen=_MAX_WAITING_TICKS
        )
        self._file: int | None = None
        self._day, self._number, self._size_bytes = "", 0, 0
        self._scope: tuple[int, tuple[Device, ...]] | None = None
        self._process_numbers: dict[Process, int] = {}
        self._written_run: Mapping[str, Any] | None = None

    def add(self, tick: Tick, run: Mapping[str, Any] | None = None) -> None:
        """A tick with no readings only brings `run` up to date."""
        self._waiting.append((tick, run))
        try:
            while self._waiting:
                self._write(*self._waiting[0])
                self._waiting.popleft()
        except OSError as error:
            self.close()  # the segment may end in a torn line, which nothing must follow
            self._warnings.once(
                "spool",
                f"cannot write to {self._folder}: {error.strerror}. "
                f"The last {_MAX_WAITING_TICKS} readings wait in memory until that is put right.",
            )
        else:
            self._warnings.forget("spool")

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            for step in (os.fsync, os.close):
                with suppress(OSError):
                    step(file)

    def _write(self, tick: Tick, run: Mapping[str, Any] | None) -> None:
        devices = tuple(reading.device for reading in tick.readings)
        scope = (tick.at_ms // _HOUR_MS, devices)
        if (
            self._file is None
            or (devices and scope != self._scope)
            or self._size_bytes >= self._segment_limit_bytes
            or not os.fstat(self._file).st_nlink  # moved away by whatever ships the segments
        ):
            self._start_segment(tick.at_ms, devices)
            self._scope = scope
        lines: list[Mapping[str, Any]] = []
        holds = []
        for position, reading in enumerate(tick.readings):
            for process, mem_mib in reading.holds:
                if process not in self._process_numbers:
                    self._process_numbers[process] = len(self._process_numbers)
                    lines.append({"process": self._process_numbers[process], **_known(process)})
                holds.append((position, self._process_numbers[process], mem_mib))
        if run and run != self._written_run:
            lines.append({"run": run})
        gpus = [reading[1:-1] for reading in tick.readings]
        lines.append({"at_ms": tick.at_ms, "gpus": gpus, "holds": holds})
        self._append(lines)
        self._written_run = run

    def _start_segment(self, at_ms: int, devices: tuple[Device, ...]) -> None:
        self.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._make_room()
        day = time.strftime("%Y-%m-%d", time.gmtime(at_ms / 1000))
        if day > self._day:  # a clock that is set back must not bring a name back
            self._day, self._number = day, 0
        path = self._folder / (
            f"{self._day}.{_in_names(self._recorder.host)}."
            f"{self._recorder.origin}-{self._writer_id}.{self._number:03}.jsonl"
        )
        self._size_bytes, self._process_numbers, self._written_run = 0, {}, None
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o644)
        header = {VERSION_KEY: VERSION, **_known(self._recorder)}
        try:
            self._append([{**header, "devices": [_known(device) for device in devices]}])
        except OSError:
            path.unlink()
            raise
        self._number += 1

    def _append(self, lines: Iterable[Mapping[str, Any]]) -> None:
        assert self._file is not None
        texts = (json.dumps(line, separators=(",", ":"), ensure_ascii=False) for line in lines)
        data = "".join(f"{text}\n" for text in texts).encode(errors="replace")
        self._size_bytes += len(data)
        while data:
            data = data[os.write(self._file, data) :]

    def _make_room(self) -> None:
        """Hosts may share a folder, so each limits only its own segments."""
        segments = segments_of(self._folder, self._recorder.host, self._recorder.origin)
        # A segment ends with the tick that takes it past its limit.
        excess_bytes = 2 * self._segment_limit_bytes - self._max_bytes
        excess_bytes += sum(status.st_size for _, status in segments)
        for path, status in segments:
            if excess_bytes <= 0:
                break
            self._warnings.once(
                "bound",
                f"{self._folder} has reached its bound, so its oldest segments are being deleted, "
                "whether collected or not.",
            )
            with suppress(FileNotFoundError, PermissionError):  # another user's, in a shared folder
                path.unlink()
                excess_bytes -= status.st_size


def write_spool(folder: Path, recorder: Recorder, ticks: Iterable[Tick]) -> None:
    """The segments that an agent would leave after seeing these ticks, for simulations."""
    writer = SpoolWriter(folder, recorder, Warnings())
    for tick in ticks:
        writer.add(tick)
    writer.close()


def segments_of(folder: Path, host: str, origin: str) -> list[tuple[Path, os.stat_result]]:
    """Least recently written first."""
    found, own = [], (_in_names(host), origin)
    with os.scandir(folder) as entries:
        for entry in entries:
            name = SEGMENT_NAME.fullmatch(entry.name)
            if name and name.group("host", "origin") == own:
                with suppress(FileNotFoundError):
                    found.append((Path(entry.path), entry.stat()))
    return sorted(found, key=lambda segment: (segment[1].st_mtime_ns, segment[0]))


def parse_header(line: bytes, place: object) -> tuple[Recorder, list[Device]] | None:
    """None if the line is no whole header."""
    try:
        header = json.loads(line)
        if header[VERSION_KEY] > VERSION:
            raise NodeError(
                f"{place} is in version {header[VERSION_KEY]} of the spool format, and this "
                f"gpuledger reads version {VERSION}. Upgrade it."
            )
        recorder = Recorder(**_fields(Recorder, header))
        devices = [Device(**_fields(Device, device)) for device in header["devices"]]
        is_sound = isinstance(recorder.host, str) and 0 < recorder.interval_s < 10**6
    except (ValueError, TypeError, KeyError):
        return None
    return (recorder, devices) if is_sound else None


def read_ticks(path: Path) -> Iterator[tuple[Recorder, Tick]]:
    """One segment's ticks, without its damaged lines. The warehouse has a faster reader."""
    with path.open("rb") as lines:
        header = parse_header(lines.readline(), path)
        if header is None:
            return
        recorder, devices = header
        processes = {}
        for line in lines:
            with suppress(ValueError, TypeError, LookupError):
                record = json.loads(line)
                if "process" in record:
                    processes[record["process"]] = Process(**_fields(Process, record))
                elif line.endswith(b"\n"):
                    readings = [
                        GpuReading(devices[position], *values)
                        for position, values in enumerate(record["gpus"])
                    ]
                    for position, number, mem_mib in record["holds"]:
                        holds = (*readings[position].holds, Hold(processes[number], mem_mib))
                        readings[position] = readings[position]._replace(holds=holds)
                    yield recorder, Tick(int(record["at_ms"]), tuple(readings))


def _in_names(host: str) -> str:
    return re.sub(r"[^\w-]", "_", host, flags=re.ASCII)[:150]


def _known(record: Recorder | Device | Process) -> dict[str, Any]:
    return {name: value for name, value in record._asdict().items() if value is not None}


def _fields(kind: type[Recorder | Device | Process], values: Mapping[str, Any]) -> dict[str, Any]:
    """A later writer may add fields without a new version."""
    return {name: values[name] for name in kind._fields if name in values}
