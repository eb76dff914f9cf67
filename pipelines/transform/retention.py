"""Prunes old samples. Their slices move into the raw store first, in the same commit.

A day's slices need the samples of both days beside it. So a day's samples go only when the slices
of all three are stored.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from gpuledger.models.algorithms.pruning import SLICING_THRESHOLDS
from gpuledger.models.algorithms.readings import DAY_MS
from gpuledger.models.database import Connection, create_table
from gpuledger.models.settings import Settings
from gpuledger.models.stored.pruned import PRUNED_DAYS, PRUNED_SLICES
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES, SHARED_SAMPLES
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import Store, write_parquet
from gpuledger.pipelines.transform.facts import with_inputs
from gpuledger.pipelines.transform.months import Month, planned, slicing_threads
from gpuledger.pipelines.transform.slices import (
    PRUNED_SERIES_PREFIX,
    Day,
    Slicer,
    days_around,
    files_by_day,
)
from gpuledger.pipelines.transform.workspace import Budget
from gpuledger.reports.formats import counted


def days_to_prune(store: Store, settings: Settings) -> list[date]:
    """Age counts from a day's end, or from when it last got samples if that is later."""
    if settings.build.keep_samples_days is None:
        return []
    cutoff = datetime.now(UTC) - timedelta(days=settings.build.keep_samples_days)
    samples = files_by_day(store, SAMPLES)

    def is_old(day: date) -> bool:
        paths = map(store.path, samples.get(day, ()))
        return datetime.combine(day, time.max, UTC) < cutoff and all(
            path.exists() and path.stat().st_mtime < cutoff.timestamp() for path in paths
        )

    return [day for day in sorted(samples) if all(map(is_old, days_around(day)))]


def prune_samples(
    connection: Connection,
    store: Store,
    months: Sequence[Month],
    settings: Settings,
    scratch: Path,
    progress: Progress,
) -> None:
    """Call it after a build's checks, with its facts still on the connection."""
    due = days_to_prune(store, settings)
    if not due:
        return
    affected = {near for day in due for near in days_around(day)}
    # A day is cut where its own month's plan says, or its neighbour's if that month has no data.
    owners: dict[Day, str] = {}
    for month in months:
        for day in month.days:
            is_inside = month.window["first_ms"] <= day.number * DAY_MS < month.window["last_ms"]
            is_first_choice = day not in owners or f"{day.date:%Y-%m}" == month.name
            if day.date in affected and day.samples and is_inside and is_first_choice:
                owners[day] = month.name
    paths = {day: scratch / f"pruned-{day.date}.parquet" for day in owners}
    now, budget = datetime.now(UTC).replace(tzinfo=None), Budget.of(settings)
    owning = [month for month in months if month.name in owners.values()]
    for month in with_inputs(connection, owning, scratch / "pruning"):
        own = [day for day in owners if owners[day] == month.name]
        with planned(month, scratch, budget) as plan:
            slicer = Slicer(plan, settings, budget, partial(slicing_threads, budget))
            slicer.write(own, lambda day: nullcontext(paths[day]), now)
    for day, path in paths.items():
        if pq.read_metadata(path).num_rows:
            store.add(store.stage(PRUNED_SLICES, str(day.date), path))
    if owners:
        _list_as_pruned(connection, store, settings, owners, now, scratch)
    for name in map(str, due):
        for file in (*store.files(SAMPLES, name), *store.files(SHARED_SAMPLES, name)):
            store.remove(file)
        for file in store.files(SAMPLE_SERIES, name):
            store.remove(file)
            store.add(replace(file, partition=PRUNED_SERIES_PREFIX + name))
    store.commit(scratch)
    progress.note(f"Pruned the samples of {counted(len(due), 'day')}, up to {due[-1]}.")


def _list_as_pruned(
    connection: Connection,
    store: Store,
    settings: Settings,
    days: Collection[Day],
    now: datetime,
    scratch: Path,
) -> None:
    def source_ids(day: Day) -> list[str]:
        files = store.files(SAMPLES, str(day.date))
        own = store.select(SAMPLES, [file for file in files if store.path(file) in day.samples])
        found = connection.execute(f"select distinct source_id from ({own}) order by all")
        return [source_id for (source_id,) in found.fetchall()]

    rows = [
        {
            "day": day.date,
            "pruned_at": now,
            "sample_files": [f"{SAMPLES.name}/{path.name}" for path in day.samples],
            "source_ids": source_ids(day),
            "thresholds": json.dumps(settings.thresholds.model_dump(include=SLICING_THRESHOLDS)),
        }
        for day in days
    ]
    create_table(connection, "newly_pruned", PRUNED_DAYS.column_types, rows)
    every_row = f"{store.select(PRUNED_DAYS)} union all from newly_pruned order by day, pruned_at"
    path = write_parquet(connection, every_row, scratch)
    for file in store.files(PRUNED_DAYS):
        store.remove(file)
    store.add(store.stage(PRUNED_DAYS, "all", path))
