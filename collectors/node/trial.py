"""Runs a job until its readings settle, and stops it."""

from __future__ import annotations

import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gpuledger.collectors.node.helpers import Sampler
from gpuledger.collectors.node.machine import names_in
from gpuledger.collectors.node.messages import NodeError, say
from gpuledger.collectors.node.output import Output
from gpuledger.collectors.node.owners import status_of, variables_of
from gpuledger.collectors.node.readings import GpuReading, Process, Tick
from gpuledger.collectors.node.run import new_run_id
from gpuledger.collectors.node.run_gpus import RunGpus
from gpuledger.collectors.node.stopping import stop_all

_ROOT = Path("/")
_READINGS_PER_WINDOW = 120
_SHORTEST_INTERVAL_S = 0.1
_DRIVER_PATIENCE_S = 60
_STOP_GRACE_S = 30
_SETTLED_UTIL_POINTS = 10
_SETTLED_MEMORY_RATIO = 1.02


class Trial(NamedTuple):
    before: Tick
    """The GPUs before the job began."""
    steps: list[Tick]
    """The job's GPUs from when it first held one, with `mem_used_mib` as its own memory."""
    window: list[Tick]
    """The last of those, from its work and not from its start-up."""
    is_settled: bool
    unused_gpus: int
    """How many GPUs it was given and never opened."""
    is_shared: bool
    exit_code: int | None
    """None if it had to be stopped."""
    signature: str | None


def run_trial(
    command: Sequence[str], window_s: float, limit_s: float, idle_util_pct: float
) -> Trial:
    output, run_id = Output(), new_run_id()
    sampler = Sampler(_ROOT, max(_SHORTEST_INTERVAL_S, window_s / _READINGS_PER_WINDOW))
    try:
        output.watch(is_merged=True)
        arrivals = _Arrivals(sampler)
        before = arrivals.next()
        interrupts = _noted_interrupts()
        job = _start(command, output, run_id)
        try:
            gpus = RunGpus(_ROOT, job.pid, run_id)
            gpus.see(before)
            steps, is_settled, deadline = [], False, time.monotonic() + limit_s
            window: list[Tick] = []
            while not is_settled and time.monotonic() < deadline and job.poll() is None:
                if interrupts:
                    raise KeyboardInterrupt
                tick = arrivals.next()
                gpus.see(tick)
                if own := gpus.own_readings(tick):
                    steps.append(Tick(tick.at_ms, own))
                    window, is_settled = settle(steps, window_s, idle_util_pct)
            exit_code = job.poll()
        finally:
            _stop(job, run_id)
    finally:
        sampler.stop()
    output.drain(_STOP_GRACE_S)
    unused_gpus = len(gpus.held()[0]) - len(gpus.used())
    is_shared = any(hold.process.pid for tick in window for r in tick.readings for hold in r.holds)
    signature = output.signature() if exit_code else None
    return Trial(before, steps, window, is_settled, unused_gpus, is_shared, exit_code, signature)


def settle(steps: list[Tick], window_s: float, idle_util_pct: float) -> tuple[list[Tick], bool]:
    """The last window since work began, and whether it is full and its two halves agree."""
    busy_ms = (
        tick.at_ms
        for tick in steps
        if any(each.util_pct is None or each.util_pct >= idle_util_pct for each in tick.readings)
    )
    began_ms, start_ms = next(busy_ms, None), steps[-1].at_ms - window_s * 1000
    window = [tick for tick in steps if tick.at_ms >= max(began_ms or 0, start_ms)]
    if began_ms is None or began_ms > start_ms or len(window) < 2:
        return window, False
    early, late = (
        [reading for tick in half for reading in tick.readings]
        for half in (window[: len(window) // 2], window[len(window) // 2 :])
    )
    # Loading the weights shows as a burst of work, and the wait that follows is no steady state.
    is_working = any(each.util_pct is None or each.util_pct >= idle_util_pct for each in late)
    is_level = abs(_mean_util(late) - _mean_util(early)) <= _SETTLED_UTIL_POINTS
    is_full = _peak_mib(late) <= _peak_mib(early) * _SETTLED_MEMORY_RATIO
    return window, is_working and is_level and is_full


def _mean_util(readings: list[GpuReading]) -> float:
    return fmean([each.util_pct for each in readings if each.util_pct is not None] or [0])


def _peak_mib(readings: list[GpuReading]) -> float:
    return max(each.mem_used_mib or 0 for each in readings)


class _Arrivals:
    """Ticks with a time limit, so that a driver that hangs cannot keep the job running."""

    def __init__(self, sampler: Sampler) -> None:
        self._queue: queue.SimpleQueue[Tick | NodeError] = queue.SimpleQueue()
        threading.Thread(target=self._fill, args=(sampler,), daemon=True).start()

    def _fill(self, sampler: Sampler) -> None:
        try:
            for tick in sampler:
                self._queue.put(tick)
            raise NodeError("The NVIDIA library crashed. Check that `nvidia-smi` works here.")
        except NodeError as error:
            self._queue.put(error)

    def next(self) -> Tick:
        try:
            arrival = self._queue.get(timeout=_DRIVER_PATIENCE_S)
        except queue.Empty:
            raise NodeError("The NVIDIA driver does not answer. Check `nvidia-smi`.") from None
        if isinstance(arrival, NodeError):
            raise arrival
        return arrival


def _noted_interrupts() -> list[int]:
    """Records signals: raising during the job's start or stop could leave it running."""
    noted: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, frame: noted.append(number))
    return noted


def _start(command: Sequence[str], output: Output, run_id: str) -> subprocess.Popen[bytes]:
    """In a session of its own, so that it is stopped once, by us, also after Ctrl-C."""
    inlet = output.redirections.get(2, 2)
    variables = {**os.environ, "GPULEDGER_RUN_ID": run_id}
    try:
        return subprocess.Popen(
            command, stdout=inlet, stderr=inlet, env=variables, start_new_session=True
        )
    except OSError as error:
        raise NodeError(f"Cannot run {command[0]}: {error.strerror}.") from None
    finally:
        output.hand_over()


def _stop(job: subprocess.Popen[bytes], run_id: str) -> None:
    """Finds workers by environment variable, since they may have left the job's session."""
    for grace_s in (_STOP_GRACE_S, 1):  # the second round is for any that began during the first
        family = []
        for pid in map(int, filter(str.isdecimal, names_in(_ROOT / "proc"))):
            with suppress(OSError):
                if (status := status_of(_ROOT, pid)) and (
                    os.getsid(pid) == job.pid
                    or variables_of(_ROOT, pid).get("GPULEDGER_RUN_ID") == run_id
                ):
                    family.append(Process(pid, status.start_ticks))
        survivors = stop_all(family, grace_s, lambda process, action: None)
    for process in survivors:
        say(f"warning: process {process.pid} of the job could not be stopped.")
    job.poll()
