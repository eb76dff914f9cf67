"""Turns the facts that a `LogScan` found into stored rows."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.stored.progress import TRAINING_EVENTS, TRAININGS

_EPOCH = datetime(1970, 1, 1)
_LAST_MS = 2**42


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
            for kind, events in (facts["events"] or {}).items()
            for step, at_ms, pause_ms in (each for each in events or () if len(each or ()) == 3)
        ]
    return tables


def _time(at_ms: int | None) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=at_ms) if at_ms and 0 < at_ms < _LAST_MS else None
