"""Tells from the end of a log what made its program fail."""

from __future__ import annotations

from collections.abc import Iterable

from gpuledger.collectors.node.log_ending import OUT_OF_MEMORY, SCHEDULER_STOPS
from gpuledger.collectors.node.log_scan import LogScan


def find_signature(lines: Iterable[str]) -> tuple[str, int] | None:
    """The cause, or `traceback` for any other error, and the line that shows it."""
    scan = LogScan()
    scan.feed("\n".join(lines).encode(errors="replace"))
    scan.end_lines()
    ending = scan.ending()
    if ending and ending.kind in (*OUT_OF_MEMORY, *SCHEDULER_STOPS, "error"):
        return ending.kind.replace("error", "traceback"), ending.line_number
    return None
