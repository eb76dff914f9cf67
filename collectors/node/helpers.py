"""Helper processes beside a job, so that their crash or hang cannot affect it."""

from __future__ import annotations

import os
import pickle
import signal
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from gpuledger.collectors.node.messages import NodeError, Warnings
from gpuledger.collectors.node.readings import Tick
from gpuledger.collectors.node.sampling import open_gpus, ticks

# A job that fails at once must still be seen on its GPUs.
_QUICK_START_S = 60
_QUICK_INTERVAL_S = 1


def fork_helper(work: Callable[[], object], keep: Collection[int]) -> int:
    """Runs `work` in a process that takes no signals and has only these descriptors open."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        pid = os.fork()
        if not pid:
            try:
                for name in [path.name for path in Path("/dev/fd").iterdir()]:
                    if int(name) not in keep:
                        with suppress(OSError):
                            os.close(int(name))
                work()
            finally:
                os._exit(0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


class Sampler:
    """Reads NVML in a process of its own. A driver can hang or crash whoever calls it."""

    def __init__(self, root: Path, interval_s: float) -> None:
        self._pipe, sending = os.pipe()
        self._pid = fork_helper(lambda: _send_ticks(root, interval_s, sending), (sending,))
        os.close(sending)

    def __iter__(self) -> Iterator[Tick]:
        """Ends when the process does. Raises NodeError if there is no driver."""
        with os.fdopen(self._pipe, "rb") as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                message = pickle.load(stream)
                if isinstance(message, NodeError):
                    raise message
                yield message

    def stop(self) -> None:
        """Never waits, since it may be stuck in the kernel. Its PID is therefore never reused."""
        os.kill(self._pid, signal.SIGKILL)


class _Silence(Warnings):
    """Suppresses warnings about unreadable values, which would clutter a job's own output."""

    def once(self, topic: str, message: str) -> None:
        pass


def _send_ticks(root: Path, interval_s: float, pipe: int) -> None:
    quick_until = time.monotonic() + _QUICK_START_S

    def pace_s() -> float:
        return min(interval_s, _QUICK_INTERVAL_S) if time.monotonic() < quick_until else interval_s

    with os.fdopen(pipe, "wb") as stream:
        try:
            for tick in ticks(open_gpus(root, _Silence()), pace_s):
                pickle.dump(tick, stream)
                stream.flush()
        except NodeError as error:
            pickle.dump(error, stream)
