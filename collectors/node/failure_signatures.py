"""Tells from a log what ended its program."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MAX_LINE_CHARS = 4000
_LINES_AFTER_FINAL_TRACEBACK = 30

_SIGNS = {
    "gpu_oom": (
        r"(CUDA|HIP)( error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError"
        r"|RESOURCE_EXHAUSTED: Out of memory|ResourceExhaustedError.*OOM when allocating"
        r"|^\W*OOM when allocating tensor|No available memory for the cache blocks"
        r"|Free memory on device .* is less than desired|Failed to CUDA calloc"
        r"|Cuda failure 2 'out of memory'|CUBLAS_STATUS_ALLOC_FAILED"
    ),
    "host_oom": (
        r"Detected \d+ oom[-_]kill event|task \d+: Out Of Memory|OOMKilled"
        r"|Memory cgroup out of memory"
    ),
    "preempted": r"CANCELLED AT \S+ DUE TO PREEMPTION",
    "node_failure": r"CANCELLED AT \S+ DUE TO NODE FAILURE",
    "timeout": r"CANCELLED AT \S+ DUE TO TIME LIMIT",
    "recovery": r"(?i:\b(retrying|reducing|halving|skipping)\b.*\bbatch|trying batch size)",
    "progress": r"(?i:\b(step|epoch|iter|iteration)\b\W{0,3}\d+.*\bloss\b|'loss': \d)",
    "error": r"^(\[rank\d+\]: )?([\w.]+(Error|Exception)(: |$)|Killed$|Segmentation fault)",
}
_SIGN = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SIGNS.items()))
_OOM = re.compile("|".join(f"(?P<{name}>{_SIGNS[name]})" for name in ("gpu_oom", "host_oom")))
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# What launchers and the other ranks raise after one process has died of something else.
_AFTERMATH = re.compile(
    r"ChildFailedError|CalledProcessError|ProcessRaisedException|ProcessExitedException|NCCL"
    r"|DistBackendError|DistNetworkError|SignalException|BrokenPipe|Connection (reset|closed)"
)


def find_signature(lines: Iterable[str]) -> tuple[str, int] | None:
    """What ended the program, and the line that shows it.

    An OOM was survived if the program went on to make progress, having either said that it was
    retrying or later died of another error. Progress alone is not enough: a crashed program's
    buffered output often lands after its traceback.
    """
    oom = stop = error_line = None
    said_retrying = made_progress = False
    number = 0
    for number, line in enumerate(lines, start=1):
        text = _COLOUR.sub("", line[:_MAX_LINE_CHARS]).strip()
        match = _SIGN.search(text)
        if match is None:
            continue
        sign = (_OOM.search(text) or match).lastgroup
        if sign in ("gpu_oom", "host_oom"):
            oom, error_line = (sign, number), number
            said_retrying = bool(re.search(_SIGNS["recovery"], text))
            made_progress = False
        elif sign == "recovery":
            said_retrying = True
        elif sign == "progress":
            made_progress = True
            if said_retrying:
                oom = error_line = None
        elif sign == "error":
            error_line = number
            if (made_progress or said_retrying) and not _AFTERMATH.search(text):
                oom = None
        elif sign:
            stop = (sign, number)
    if oom or stop:
        return oom or stop
    if error_line and number - error_line <= _LINES_AFTER_FINAL_TRACEBACK:
        return "traceback", error_line
    return None
