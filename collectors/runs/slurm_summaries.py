"""What Slurm's accounting says of a job's use of its GPUs: Jobstats, and `gres/gpuutil`."""

import binascii
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import from_json

from gpuledger.models.database import Row

_MIB = 1 << 20
_GZIP_WINDOW_BITS = 31
_MAX_JOBSTATS_BYTES = 16 * _MIB
_UTIL = re.compile(r"gres/gpuutil=(\d+(?:\.\d+)?)([KMGTP]?)")
_MEMORY = re.compile(r"gres/gpumem=(\d+(?:\.\d+)?)([KMGTP]?)")
# A counter that was never set is stored as a huge number.
_MAX_UTIL_PCT_PER_GPU = 10_000
_MAX_GPU_MEMORY_MIB = 1e7
_MAX_UNMEASURED_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class StepUsage:
    """Slurm keeps each task's highest reading, summed over the task's GPUs."""

    util_pct: float | None
    """Summed over all tasks."""
    gpu_mem_mib: float | None
    """For one GPU."""
    seconds: float | None


def step_usage(
    total: str, per_task: str, tasks: int | None, gpus: int, seconds: float | None
) -> StepUsage:
    """From TRESUsageInTot, else from TRESUsageInAve or TRESUsageInMax."""
    # With no task count, assume one task per GPU, which favours the job.
    text, times = (total, 1) if "gres/gpu" in total else (per_task, tasks or gpus)
    util_pct, memory_bytes = _amount(_UTIL, text), _amount(_MEMORY, text)
    if util_pct is None or util_pct > _MAX_UTIL_PCT_PER_GPU * gpus:
        return StepUsage(None, None, seconds)
    memory_mib = (memory_bytes or 0) * times / gpus / _MIB
    return StepUsage(
        util_pct * times, memory_mib if 0 < memory_mib < _MAX_GPU_MEMORY_MIB else None, seconds
    )


def _amount(pattern: re.Pattern[str], text: str) -> float | None:
    match = pattern.search(text)
    return float(match[1]) * (1 << 10 * " KMGTP".index(match[2] or " ")) if match else None


def summary_of_steps(steps: Sequence[StepUsage], gpus: int, seconds: float) -> Row:
    """Steps may overlap or follow each other, so each counts for the time that it ran."""
    util_pct = unmeasured_share = 0.0
    for step in steps:
        share = 1.0 if step.seconds is None or not seconds else min(1.0, step.seconds / seconds)
        if step.util_pct is None:
            unmeasured_share += share
        else:
            util_pct += step.util_pct * share / gpus
    if unmeasured_share > _MAX_UNMEASURED_SHARE or all(step.util_pct is None for step in steps):
        return {}
    return {
        "mean_util_pct": min(100.0, util_pct),
        "peak_gpu_mem_mib": max(step.gpu_mem_mib or 0 for step in steps) or None,
    }


def jobstats_by_host(comment: str) -> dict[str, tuple[list[float], float | None]]:
    """Each host's mean utilisation per GPU, and its fullest GPU's peak memory in MiB.

    Jobstats names GPUs by device minor, which need not be the NVML index, so the names are dropped.
    """
    if not comment.startswith("JS1:") or comment in ("JS1:None", "JS1:Short"):
        return {}
    try:
        packed = binascii.a2b_base64(comment[4:])
        text = zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(packed, _MAX_JOBSTATS_BYTES)
        summaries = {}
        for host, node in from_json(text)["nodes"].items():
            utils = list(map(float, node.get("gpu_utilization", {}).values()))
            memory_mib = max(map(float, node.get("gpu_used_memory", {}).values()), default=0) / _MIB
            summaries[host.partition(".")[0]] = (
                utils if all(0 <= util <= 100 for util in utils) else [],
                memory_mib if 0 < memory_mib < _MAX_GPU_MEMORY_MIB else None,
            )
    except (zlib.error, KeyError, TypeError, AttributeError, OverflowError):
        raise ValueError("is not a Jobstats summary") from None
    return summaries
