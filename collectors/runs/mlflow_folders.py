"""The runs of an `mlruns` folder, read without MLflow's client."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import PurePath
from types import SimpleNamespace
from typing import NamedTuple

from gpuledger.collectors.parsing.documents import yaml_documents
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.parsing.text import text_of
from gpuledger.collectors.runs.mlflow_source import GPU_KEY, PARENT_TAG, ListedRun, tracker_run
from gpuledger.collectors.runs.tracker_runs import (
    from_epoch,
    give_run,
)
from gpuledger.models.database import Row

_META = "meta.yaml"
_FOLDERS = ("metrics", "params", "tags")
_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}


class _Point(NamedTuple):
    timestamp: int
    value: float
    step: int


def _is_run(path: PurePath) -> bool:
    return path.name == _META and bool(re.fullmatch(r"[\da-f]{32}", path.parent.name))


def _sniffs(head: Head) -> bool:
    return _is_run(head.file.path) and any(line.startswith("start_time:") for line in head.lines)


def _text(file: InputFile) -> str:
    return "".join(text_of(file))


def _meta(file: InputFile | None) -> Row:
    """Every value as text, since YAML may take a name or an id for a number."""
    documents = yaml_documents(_text(file), file) if file else []
    found = documents[0] if documents and isinstance(documents[0], dict) else {}
    return {key: str(value) for key, value in found.items() if isinstance(value, str | int)}


def _time_ms(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\d{1,15}", text, re.ASCII) else None


def _points(reading: Reading, file: InputFile) -> list[_Point]:
    """A line is `ms value step`. Early versions have no step."""
    points, bad = [], 0
    for cells in filter(None, map(str.split, _text(file).splitlines())):
        try:
            at_ms, value, step, *_ = *cells, "0"
            points.append(_Point(int(at_ms[:18]), float(value), int(step[:18])))
        except ValueError:
            bad += 1
    if bad:
        reading.skip_rows(bad, f"{bad:,} bad lines of the metric {file.path.name}")
    return points


def _parents(reading: Reading) -> set[str]:
    """The runs whose time is already counted in their children."""
    if PARENT_TAG not in reading.shared:
        tags = [file for path, file in reading.neighbours.items() if path.name == PARENT_TAG]
        with_gpus = {
            folder.parent
            for path in (reading.neighbours if tags else ())
            for folder in path.parents
            if folder.name == "metrics" and GPU_KEY.fullmatch(path.relative_to(folder).as_posix())
        }
        reading.shared[PARENT_TAG] = {
            _text(file).strip() for file in tags if file.path.parent.parent in with_gpus
        }
    return set(reading.shared[PARENT_TAG])


def _read(reading: Reading) -> None:
    folder, meta = reading.file.path.parent, _meta(reading.file)
    started_ms = _time_ms(meta.get("start_time", ""))
    status = _STATUSES.get(meta.get("status", ""), meta.get("status"))
    if status == "SCHEDULED" or folder.name in _parents(reading):
        return
    if not (started_ms and from_epoch(started_ms / 1000)):
        reading.skip_rows(1, "a run whose start is not recorded")
        return
    files: dict[str, dict[str, InputFile]] = {name: {} for name in _FOLDERS}
    for file in reading.companions:
        if file.path.is_relative_to(folder):
            kind, *name = file.path.relative_to(folder).parts
            files[kind]["/".join(name)] = file
    metrics: dict[str, list[_Point]] = {}

    def history(name: str) -> Iterator[_Point]:
        if name not in metrics:
            metrics[name] = _points(reading, files["metrics"][name])
        return iter(metrics[name])

    tags, params = (
        {name: _text(file).removesuffix("\n") for name, file in files[kind].items()}
        for kind in ("tags", "params")
    )
    info = SimpleNamespace(
        run_id=folder.name,
        run_name=meta.get("run_name") or tags.get("mlflow.runName"),
        user_id=meta.get("user_id"),
        status=status,
        start_time=started_ms,
        end_time=_time_ms(meta.get("end_time", "")),
    )

    def last_metric_ms() -> int:
        return max(
            (each.timestamp for name in files["metrics"] for each in history(name)), default=0
        )

    listed = ListedRun(info, tags, params, list(files["metrics"]), last_metric_ms)
    experiment = _meta(reading.neighbours.get(folder.parent / _META)).get("name")
    run = tracker_run(listed, history, experiment, datetime.now(UTC).replace(tzinfo=None))
    give_run(reading, run)


READERS = (
    Reader(
        "mlflow",
        "MLflow run",
        signature=(),
        read=_read,
        subject=lambda file, options: file.path.parent.name,
        options=(),
        sniffs=_sniffs,
        is_binary=True,
        companions=lambda path: [path.parent.parent / _META] * _is_run(path),
        companion_folders=lambda path: [path.parent / name for name in _FOLDERS if _is_run(path)],
    ),
)
