"""Scans a log for its progress, with the patterns of the settings."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime

from gpuledger.collectors.node.log_patterns import Pattern
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.parsing.training_rows import training_rows
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.settings.logs import LogPattern


def patterns_as_text(patterns: Iterable[LogPattern]) -> str:
    return json.dumps([(pattern.kind, pattern.regex) for pattern in patterns])


def patterns_from(text: str) -> list[Pattern]:
    """The user's patterns, from the JSON that `ReadOptions` carries them in."""
    return [Pattern(kind, regex) for kind, regex in json.loads(text)]


def log_rows(
    chunks: Iterable[bytes],
    log_id: str,
    run_id: str,
    origin: str | None = None,
    cluster: str | None = None,
    run_at: datetime | None = None,
    patterns: Sequence[Pattern] = (),
) -> dict[Table, list[Row]]:
    """The progress in a log whose run is known. `run_at` is any time within its attempt."""
    run = {"origin": origin, "cluster": cluster, "run_ids": [run_id], "run_at": run_at}
    return training_rows(scanned(chunks, patterns).trainings(), log_id, run)


def scanned(chunks: Iterable[bytes], patterns: Sequence[Pattern]) -> LogScan:
    scan = LogScan(patterns)
    for chunk in chunks:
        scan.feed(chunk)
    scan.end_lines()
    return scan
