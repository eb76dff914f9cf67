"""What MLflow's and W&B's runs share: how they become attempts and samples, and are pulled."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import pairwise
from statistics import median_low
from typing import TypeVar

import pyarrow

from gpuledger.collectors.collector import Batch, Pull, Rows
from gpuledger.collectors.node.labels import labels_text
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.collectors.parsing.training_rows import training_rows
from gpuledger.collectors.runs.tracker_gpus import GpuKey, GpuSeries, held_gpus
from gpuledger.collectors.runs.tracker_history import LoggedStep, as_ms, config_labels
from gpuledger.collectors.telemetry.common import (
    FIRST_SECOND,
    LAST_SECOND,
    MAX_GPU_INDEX,
    MEMORY_LIMITS_MIB,
    POWER_LIMITS_W,
)
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.stored.progress import TRAININGS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES

Listed = TypeVar("Listed")

MIB = 1 << 20
_LIMITS = {
    "util_pct": (0, 100),
    "mem_bandwidth_pct": (0, 100),
    "mem_used_mib": MEMORY_LIMITS_MIB,
    "mem_total_mib": MEMORY_LIMITS_MIB,
    "power_w": POWER_LIMITS_W,
}
_SAMPLE_SCHEMA = pyarrow.schema(
    {
        "ts": pyarrow.timestamp("us"),
        "gpu_index": pyarrow.int16(),
        **dict.fromkeys(("host", "gpu_uuid", "gpu_model"), pyarrow.string()),
        **dict.fromkeys(_LIMITS, pyarrow.float32()),
    }
)
# A resumed run keeps its id, and held nothing while it was stopped.
_LEAST_PAUSE = timedelta(minutes=15)
_LEAST_PAUSE_INTERVALS = 20
# Kubernetes ends a generated name with five of these characters; Docker names a host in hex.
_POD_NAME = re.compile(r".+-([b-df-hj-np-tv-xz24-9]{5}|master-0)")
_CONTAINER_NAME = re.compile(r"[0-9a-f]{12}")
# A tracker hears late of a run's last readings and of its crash.
_OVERLAP = timedelta(hours=1)
_RUNS_PER_BATCH = 100
_SAMPLES_PER_BATCH = 1_000_000
_EPOCH = datetime(1970, 1, 1)


@dataclass
class TrackerRun:
    origin: str
    run_id: str
    started_at: datetime | None = None
    ended_at: datetime | None = None
    outcome: str = "unknown"
    host: str | None = None
    inside_id: str | None = None
    is_in_container: bool = False
    is_on_a_mac: bool = False
    """W&B reports an Apple chip's graphics as GPU 0, but nobody rents or schedules it."""
    allocated_gpus: int | None = None
    """What the scheduler gave it on its node."""
    devices: list[Row] = field(default_factory=list)
    """`gpu_model`, `gpu_uuid` and `mem_total_mib` of each GPU that the tracker saw."""
    labels: Row = field(default_factory=dict)
    """Other columns of its attempt records."""
    tags: Row = field(default_factory=dict)
    config: Row = field(default_factory=dict)
    """With its tags, the source of its `labels` column."""
    gpus: defaultdict[GpuKey, GpuSeries] = field(default_factory=lambda: defaultdict(GpuSeries))
    scan: LogScan = field(default_factory=LogScan)
    """Follows its log, its metrics and its configuration."""

    def add_reading(self, gpu: GpuKey, ts: datetime, column: str, value: object) -> None:
        lowest, highest = _LIMITS[column]
        if (
            isinstance(value, int | float)
            and not isinstance(value, bool)
            and lowest <= value <= highest
            and gpu[1] <= MAX_GPU_INDEX
        ):
            self.gpus[gpu].readings.setdefault(ts, {})[column] = value

    def reading_times(self) -> list[datetime]:
        return sorted({ts for series in self.gpus.values() for ts in series.readings})


def from_epoch(seconds: object) -> datetime | None:
    if isinstance(seconds, int | float) and FIRST_SECOND <= seconds < LAST_SECOND:
        return _EPOCH + timedelta(milliseconds=round(seconds * 1000))
    return None


def from_iso(text: object) -> datetime | None:
    """Trackers keep UTC, and do not always say so."""
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return from_epoch(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def attempts_and_samples(run: TrackerRun) -> tuple[list[Row], pyarrow.Table]:
    """Empty for a run with no sign of a GPU, unless it names its allocation."""
    gpus = {key: series for key, series in sorted(run.gpus.items()) if series.readings}
    inside_id = run.inside_id or (run.host if _POD_NAME.fullmatch(run.host or "") else None)
    if not run.started_at or run.is_on_a_mac or not (gpus or run.devices or inside_id):
        return [], _SAMPLE_SCHEMA.empty_table()
    is_one_node = len({node for node, _ in gpus}) < 2
    is_contained = inside_id or run.is_in_container or _CONTAINER_NAME.fullmatch(run.host or "")
    real_host = run.host if is_one_node and not is_contained else None
    sample_host = real_host or f"{run.origin}:{run.run_id}"
    numbers = {key: key[1] if is_one_node else number for number, key in enumerate(gpus)}
    held = held_gpus(gpus, run.allocated_gpus)
    indices = [numbers[key] for key in held]
    if not gpus and real_host and len(run.devices) == 1:
        indices = [0]
    record = {
        **run.labels,
        "labels": labels_text([*run.tags.items(), *config_labels(run.config)]),
        "origin": run.origin,
        "run_id": run.run_id,
        "inside_id": inside_id,
        "host": run.host if is_one_node else None,
        "sample_host": sample_host if held and not real_host else None,
        # Assume one GPU for a run that ended before its first reading.
        "gpu_count": len(held) or (1 if run.devices else None),
        "gpu_indices": indices or None,
        "are_gpus_inferred": True,
        "gpu_share": 1.0,
        "gpu_model": _device(run, held[0][1] if held else 0).get("gpu_model"),
    }
    records = [{**record, **span} for span in _spans(run, run.started_at)]
    samples = [
        {**device, **values, "ts": ts, "host": sample_host, "gpu_index": numbers[key]}
        for key in gpus
        for device in [_device(run, key[1]) if is_one_node else {}]
        for ts, values in gpus[key].readings.items()
    ]
    return records, pyarrow.Table.from_pylist(samples, _SAMPLE_SCHEMA)


def take_history(
    run: TrackerRun, steps: Iterable[LoggedStep], take_log: Callable[[], None] = lambda: None
) -> None:
    """Takes the steps of all the run's attempts. The log that a server keeps is the last one's."""
    waiting = deque(sorted(steps, key=lambda step: step.at_ms))
    for span in list(_spans(run, run.started_at))[1:] if run.started_at else ():
        while waiting and waiting[0].at_ms < as_ms(span["started_at"]):
            run.scan.take_metric(*waiting.popleft())
        run.scan.restart()
    take_log()
    for step in waiting:
        run.scan.take_metric(*step)


def progress_of(run: TrackerRun, records: list[Row]) -> dict[Table, list[Row]]:
    """`records` are the run's attempts, which its last trainings belong to."""
    trainings = run.scan.trainings() if records else []
    log_id = f"{run.origin}/{run.run_id}/{run.started_at}"
    tables = training_rows(trainings, log_id, {"origin": run.origin, "run_ids": [run.run_id]})
    for row in tables[TRAININGS]:
        begun = [each for each in records if each["started_at"] <= (row["last_at"] or datetime.max)]
        row["run_at"] = (begun if begun and row["clock"] == "utc" else records)[-1]["started_at"]
    return tables


def give_run(reading: Reading, run: TrackerRun) -> None:
    """Makes the run the result of reading its folder."""
    records, samples = attempts_and_samples(run)
    reading.rows.update({ATTEMPT_RECORDS: records, **progress_of(run, records)})
    reading.rows_read = max(len(records), len(samples))
    if len(samples):
        reading.connection.register("tracker_samples", samples)
        reading.queries[SAMPLES] = "from tracker_samples"


def _device(run: TrackerRun, index: int) -> Row:
    return run.devices[index] if index < len(run.devices) else {}


def _spans(run: TrackerRun, started_at: datetime) -> Iterator[Row]:
    times = run.reading_times()
    steps = list(pairwise(times))
    if steps:
        interval = median_low(after - before for before, after in steps)
        for before, after in steps:
            if (
                after - before > max(_LEAST_PAUSE, _LEAST_PAUSE_INTERVALS * interval)
                and before > started_at
            ):
                yield {
                    "started_at": started_at,
                    "ended_at": before,
                    "outcome": "unknown",
                    "exit_code": None,
                }
                started_at = after - interval
    ended_at = max(started_at, run.ended_at or started_at, *times[-1:])
    yield {"started_at": started_at, "ended_at": ended_at, "outcome": run.outcome}


def matching(names: Iterable[str], patterns: Sequence[str], setting: str) -> set[str]:
    names = set(names)
    chosen = set()
    for pattern in patterns:
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            raise GpuledgerError(
                f"`{setting}` has {pattern!r}, which matches none of the {len(names):,} that can "
                "be seen. Check the spelling, and what the credentials may read."
            )
        chosen |= found
    return chosen


def changed_since(pull: Pull, history_days: int) -> datetime:
    if pull.cursor:
        return datetime.fromisoformat(pull.cursor) - _OVERLAP
    return pull.now - timedelta(days=history_days)


def pull_runs(
    pull: Pull,
    origin: str,
    label: str,
    changes: list[tuple[datetime, Listed]],
    fetch: Callable[[Listed], TrackerRun],
) -> Iterator[Batch]:
    """Fetches runs in the order in which they last changed, so that a broken pull can resume."""
    rows: defaultdict[Table, list[Row]] = defaultdict(list)
    samples: list[pyarrow.Table] = []
    without_gpus = 0
    for number, (changed_at, listed) in enumerate(sorted(changes, key=lambda pair: pair[0]), 1):
        run = fetch(listed)
        new_records, new_samples = attempts_and_samples(run)
        for table, new in {ATTEMPT_RECORDS: new_records, **progress_of(run, new_records)}.items():
            rows[table] += new
        samples.append(new_samples)
        without_gpus += not new_records
        is_full = len(samples) >= _RUNS_PER_BATCH or sum(map(len, samples)) >= _SAMPLES_PER_BATCH
        if is_full or number == len(changes):
            tables = {**rows, SAMPLES: pyarrow.concat_tables(samples)}
            yield Batch(
                rows=Rows(origin, label, tables), cursor=min(changed_at, pull.now).isoformat()
            )
            rows, samples = defaultdict(list), []
    if without_gpus:
        pull.note(
            f"source {pull.name}: runs that logged no GPU metrics were left out: {without_gpus:,}."
        )
    yield Batch(cursor=pull.now.isoformat())
