"""Tells from the agent's spool how long each process has held its GPUs without using them."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gpuledger.collectors.node.messages import NodeError
from gpuledger.collectors.node.readings import GpuReading, Process, Recorder, Tick
from gpuledger.collectors.node.sampling import now_ms
from gpuledger.collectors.node.spool import read_ticks, segments_of

# As in the ledger, a sample is valid for at most three intervals.
_VALID_INTERVALS = 3
_LATE_MS = 1000


class Holding(NamedTuple):
    process: Process
    readings: list[GpuReading]
    """The latest, of the GPUs that it holds."""
    idle_hours: float


def holdings(spool: Path, host: str, boot_id: str | None, idle_util_pct: float) -> list[Holding]:
    """The processes on the GPUs now. A gap or a blank in the samples ends an idle stretch."""
    history = _newest_first(spool, host, boot_id)
    first = next(history, None)
    if first is None:
        raise NodeError(
            f"{spool} has no history from an agent on {host} since it booted. Start `gpuledger "
            "agent`, or give its --spool and --host. Only segments of root's or yours are believed."
        )
    recorder, latest = first
    if abs(now_ms() - latest.at_ms) > _longest_hold_ms(recorder):
        ended = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(latest.at_ms / 1000))
        raise NodeError(
            f"The agent's history in {spool} ends at {ended} UTC, so nothing can be called idle "
            "now. Check that the agent is running."
        )
    current = _by_process(latest)
    idle_since_ms = dict.fromkeys(current, latest.at_ms)
    still_idle, later_ms = set(current), latest.at_ms
    for recorder, tick in chain([first], history):
        if not still_idle or later_ms - tick.at_ms > _longest_hold_ms(recorder):
            break
        still_idle &= {
            process
            for process, readings in _by_process(tick).items()
            if all(each.util_pct is not None and each.util_pct < idle_util_pct for each in readings)
        }
        idle_since_ms.update(dict.fromkeys(still_idle, tick.at_ms))
        later_ms = tick.at_ms
    return [
        Holding(process, readings, (latest.at_ms - idle_since_ms[process]) / 3_600_000)
        for process, readings in current.items()
    ]


def _longest_hold_ms(recorder: Recorder) -> float:
    return _VALID_INTERVALS * recorder.interval_s * 1000 + _LATE_MS


def _by_process(tick: Tick) -> dict[Process, list[GpuReading]]:
    found = defaultdict(list)
    for reading in tick.readings:
        for hold in reading.holds:
            if hold.process.pid:
                found[hold.process].append(reading)
    return found


def _newest_first(spool: Path, host: str, boot_id: str | None) -> Iterator[tuple[Recorder, Tick]]:
    """A day at a time, so that no more is read than the longest idle stretch needs."""
    days = defaultdict(list)
    for path, status in segments_of(spool, host, "agent") if spool.is_dir() else ():
        # In a shared folder, anyone could forge a history that gets someone else's process killed.
        if status.st_uid in (0, os.geteuid()):
            days[path.name.partition(".")[0]].append(path)
    for day in sorted(days, reverse=True):
        found: list[tuple[Recorder, Tick]] = []
        for path in days[day]:
            with suppress(FileNotFoundError):
                found += (each for each in read_ticks(path) if each[0].boot_id == boot_id)
        yield from sorted(found, key=lambda each: each[1].at_ms, reverse=True)
