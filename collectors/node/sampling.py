"""When readings are taken."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.collectors.node.messages import NodeError, Warnings
from gpuledger.collectors.node.readings import Tick

if TYPE_CHECKING:
    from gpuledger.collectors.node.nvml import Gpus

_ON_TIME_MS = 1000


def now_ms() -> int:
    return time.time_ns() // 10**6


def open_gpus(root: Path, warnings: Warnings) -> Gpus:
    try:
        from gpuledger.collectors.node.nvml import Gpus
    except ModuleNotFoundError:
        raise NodeError("The pynvml module is missing. Run: pip install nvidia-ml-py") from None
    return Gpus(root, warnings)


def ticks(
    gpus: Gpus, interval_s: Callable[[], float], sleep: Callable[[float], object] = time.sleep
) -> Iterator[Tick]:
    """One now, then one at each multiple of the interval, until `sleep` returns something true.

    Recorders on one host thus give their readings the same times, and the warehouse keeps one of
    them. Interleaved series would shorten the usual interval, and so leave gaps.
    """
    at_ms = now_ms()
    while True:
        yield Tick(at_ms, gpus.read())
        step_ms, done_ms = round(interval_s() * 1000), now_ms()
        due_ms = (done_ms // step_ms + 1) * step_ms
        if sleep((due_ms - done_ms) / 1000):
            return
        at_ms = due_ms if abs(now_ms() - due_ms) < _ON_TIME_MS else now_ms()
