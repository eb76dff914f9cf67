"""The per-day step of a build. A day is sliced again only if something it depends on changed."""

import hashlib
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from gpuledger.models import slicing
from gpuledger.models.database import Connection
from gpuledger.models.slicing import DAY_MS, SliceRules, slice_day, with_mig_lanes
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.store import Store

_EPOCH = date(1970, 1, 1)
_SAMPLE_COLUMNS = [
    *("ts", "host", "gpu_index", "mig_slice", "format"),
    *("util_pct", "mem_used_mib", "power_w"),
]
# Polars already spreads one day over the cores, and each day in hand costs memory.
_MAX_WORKERS = 4


@dataclass(frozen=True)
class DayTask:
    """All that a day's slices depend on."""

    day: date
    sample_files: tuple[Path, ...]
    gpus: pl.DataFrame
    edges: pl.DataFrame
    rules: SliceRules

    @property
    def start_ms(self) -> int:
        return (self.day - _EPOCH).days * DAY_MS

    def file_name(self) -> str:
        # Stored files never change, so their names stand for their content.
        inputs = [path.name for path in self.sample_files], self.gpus.rows(), self.edges.rows()
        digest = hashlib.sha256(repr((inputs, self.rules)).encode())
        digest.update(Path(slicing.__file__).read_bytes())
        return f"{self.day}-{digest.hexdigest()[:24]}.parquet"


def slice_to_file(task: DayTask, destination: Path) -> None:
    window = _window_ms(task.start_ms, task.rules)
    first, last = (pl.lit(ms, pl.Datetime("ms")).cast(pl.Datetime("us")) for ms in window)
    samples = (
        pl.scan_parquet(list(task.sample_files), glob=False, hive_partitioning=False)
        .select(_SAMPLE_COLUMNS)
        .filter(pl.col("ts").is_between(first, last, closed="left"))
        .collect()
    )
    samples = with_mig_lanes(samples)
    slice_day(samples, task.gpus, task.edges, task.start_ms, task.rules).write_parquet(destination)


def refresh_slices(
    connection: Connection,
    store: Store,
    rules: SliceRules,
    folder: Path,
    scratch: Path,
    progress: Progress,
    only_days: Collection[date] | None = None,
) -> tuple[list[Path], int]:
    """Every day's file of slices in `folder`, and how many of them had to be made."""
    tasks = {folder / task.file_name(): task for task in _plan_days(connection, store, rules)}
    folder.mkdir(parents=True, exist_ok=True)
    for outdated in set(folder.iterdir()) - set(tasks):
        outdated.unlink()

    def make(path: Path) -> None:
        slice_to_file(tasks[path], scratch / path.name)
        (scratch / path.name).replace(path)

    missing = [
        path
        for path, task in tasks.items()
        if not path.exists() and (only_days is None or task.day in only_days)
    ]
    with ThreadPoolExecutor(min(_MAX_WORKERS, os.cpu_count() or 1)) as pool:
        try:
            list(progress.track(pool.map(make, missing), len(missing), "Slicing GPU time"))
        finally:
            pool.shutdown(cancel_futures=True)
    return list(tasks), len(missing)


def _plan_days(connection: Connection, store: Store, rules: SliceRules) -> list[DayTask]:
    files = {date.fromisoformat(file.partition): store.path(file) for file in store.files(SAMPLES)}
    gpus = connection.sql("from core_sampled_gpus order by all").pl()
    edges = connection.sql("from core_run_edges order by at_ms, host, gpu_index").pl()
    around = [timedelta(days=offset) for offset in (-1, 0, 1)]
    tasks = []
    # A reading near midnight may hold into a day that has none of its own.
    for day in sorted({day + offset for day in files for offset in around}):
        number = (day - _EPOCH).days
        window = _window_ms(number * DAY_MS, rules)
        tasks.append(
            DayTask(
                day,
                tuple(files[day + offset] for offset in around if day + offset in files),
                gpus.filter(pl.col("day").is_between(number - 1, number + 1))
                .sort(pl.col("day") != number, maintain_order=True)
                .unique(["name", "gpu_index"], keep="first")
                .drop("day")
                .sort("name", "gpu_index"),
                edges.filter(pl.col("at_ms").is_between(*window)),
                rules,
            )
        )
    return tasks


def _window_ms(day_start_ms: int, rules: SliceRules) -> tuple[int, int]:
    return day_start_ms - rules.margin_ms, day_start_ms + DAY_MS + rules.margin_ms
