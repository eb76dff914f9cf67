"""Samples the host's GPUs into the spool until it is stopped."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from gpuledger.collectors.node.machine import installed_gpu_count
from gpuledger.collectors.node.messages import NodeError, Warnings, say
from gpuledger.collectors.node.readings import Recorder
from gpuledger.collectors.node.sampling import open_gpus, ticks
from gpuledger.collectors.node.spool import SpoolWriter


def run_agent(
    spool: Path, recorder: Recorder, root: Path, max_spool_mib: float, duration_s: float
) -> None:
    stop_signals = {signal.SIGTERM, signal.SIGINT}
    deadline = time.monotonic() + duration_s

    def sleep(seconds: float) -> bool:
        left_s = max(0, deadline - time.monotonic())
        return bool(signal.sigtimedwait(stop_signals, min(seconds, left_s))) or left_s < seconds

    warnings = Warnings()
    # Blocked before NVML starts threads of its own, and taken between ticks.
    signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
    gpus = open_gpus(root, warnings)
    _check_spool(spool)
    writer = SpoolWriter(spool, recorder, warnings, max_spool_mib)
    try:
        for count, tick in enumerate(ticks(gpus, lambda: recorder.interval_s, sleep)):
            writer.add(tick)
            if not count:
                _announce(len({each.device.gpu_index for each in tick.readings}), root, warnings)
                say(
                    f"recording {recorder.host} ({recorder.resource_id or 'no cloud instance id'}) "
                    f"to {spool} every {recorder.interval_s:g} s."
                )
            if gpus.is_library_outdated and _new_process_reaches_driver():
                say("the NVIDIA driver was upgraded. Starting again, to load its library.")
                writer.close()
                os.execv(sys.executable, Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1])
    finally:
        writer.close()
        gpus.close()


def _check_spool(spool: Path) -> None:
    """A wrong path is an error. A full disk is not, since it may clear up."""
    try:
        spool.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileExistsError, NotADirectoryError, FileNotFoundError) as error:
        raise NodeError(f"Cannot make {spool}: {error.strerror}. Give another --spool.") from None
    except OSError:
        return
    if not os.access(spool, os.W_OK):
        raise NodeError(f"Cannot write to {spool}. Give another --spool.")


def _announce(gpu_count: int, root: Path, warnings: Warnings) -> None:
    installed = installed_gpu_count(root) or 0
    if gpu_count < max(installed, 1):
        warnings.once(
            "hidden",
            f"NVML shows {gpu_count} of this machine's {installed} GPUs, so their numbers may not "
            "be the host's. Run the agent outside any job or container that hides some.",
        )


def _new_process_reaches_driver() -> bool:
    probe = [sys.executable, "-c", "import pynvml; pynvml.nvmlInit()"]
    return not subprocess.run(probe, capture_output=True, check=False).returncode
