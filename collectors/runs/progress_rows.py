"""Turns what a scan of a log or tracker found into stored rows."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from gpuledger.collectors.node.log_patterns import Pattern
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.settings.logs import LogPattern
from gpuledger.models.stored.progress import TRAINING_EVENTS, TRAININGS

_EPOCH = datetime(1970, 1, 1)
_LAST_MS = 2**42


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


def training_rows(
    trainings: Iterable[Row], log_id: str, run: Mapping[str, object]
) -> dict[Table, list[Row]]:
    """`run` has the columns that say which run the log belongs to."""
    tables: dict[Table, list[Row]] = {TRAININGS: [], TRAINING_EVENTS: []}
    for number, facts in enumerate(trainings, start=1):
        key = {"log_id": log_id, "training_number": number}
        row = {name: facts[name] for name in TRAININGS.column_names if name in facts}
        times = {"first_at": _time(facts["first_ms"]), "last_at": _time(facts["last_ms"])}
        tables[TRAININGS].append({**row, **times, **run, **key})
        tables[TRAINING_EVENTS] += [
            {**key, "kind": kind, "step": step, "logged_at": _time(at_ms), "pause_ms": pause_ms}
            for kind, events in facts["events"].items()
            for step, at_ms, pause_ms in events
        ]
    return tables


def _time(at_ms: int | None) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=at_ms) if at_ms and 0 < at_ms < _LAST_MS else None
