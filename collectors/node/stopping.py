"""Ends processes, and never a later one that has taken the same PID."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from gpuledger.collectors.node.owners import status_of
from gpuledger.collectors.node.readings import Process

_POLL_S = 0.05
_AFTER_KILL_S = 10


def is_alive(process: Process, root: Path = Path("/")) -> bool:
    status = status_of(root, process.pid) if process.pid else None
    return status is not None and status.start_ticks == process.start_ticks


def stop_all(
    processes: Collection[Process], grace_s: float, tell: Callable[[Process, str], object]
) -> list[Process]:
    """SIGTERM, then SIGKILL for those that outlast `grace_s`. Gives back those that still run."""
    left, refused = list(processes), []
    for number, wait_s in ((signal.SIGTERM, grace_s), (signal.SIGKILL, _AFTER_KILL_S)):
        for process in list(left):
            try:
                if _send(process, number):
                    tell(process, number.name)
            except PermissionError:
                left.remove(process)
                refused.append(process)
        deadline = time.monotonic() + wait_s
        while (left := list(filter(is_alive, left))) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
    return refused + left


def _send(process: Process, number: int) -> bool:
    assert process.pid
    handle = None
    # A pidfd pins the process between the check and the signal. It needs Linux 5.3.
    with suppress(OSError, AttributeError):
        handle = os.pidfd_open(process.pid)
    try:
        if not is_alive(process):
            return False
        if handle is None:
            os.kill(process.pid, number)
        else:
            signal.pidfd_send_signal(handle, number)
    except ProcessLookupError:
        return False
    finally:
        if handle is not None:
            os.close(handle)
    return True
