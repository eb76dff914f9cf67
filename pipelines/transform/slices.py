"""Slices a month's days. A day is sliced again only if something that it depends on changed."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby, tee
from pathlib import Path

import pyarrow.parquet as pq

from gpuledger.models.algorithms.pruning import PruningWarning
from gpuledger.models.algorithms.readings import DAY_MS
from gpuledger.models.algorithms.slicing import SLICE_SCHEMA, SliceRules
from gpuledger.models.database import Connection, create_table, fetch_rows, read_parquet
from gpuledger.models.schema import TEXT, Table
from gpuledger.models.settings import Settings
from gpuledger.models.stored.pruned import PRUNED_DAYS, PRUNED_SLICES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.executors import Pool
from gpuledger.pipelines.storage.store import Store, StoredFile
from gpuledger.pipelines.transform.cache import Cache, digest_of
from gpuledger.pipelines.transform.slice_task import (
    CODE_DIGEST,
    DayPart,
    Sliced,
    reading_stored,
    slice_part,
)
from gpuledger.pipelines.transform.workspace import Budget

# An ingest replaces a day's series when it gets samples, so those of pruned ones are set apart.
PRUNED_SERIES_PREFIX = "pruned-"

_EPOCH = date(1970, 1, 1)
_WARNINGS_KEY = b"warnings"
# The readings being sliced take 18% of the memory, at 32 bytes each with their slices and buffers.
READINGS_PER_MB = 5600
_MOST_PARTS_AT_ONCE = 4


@dataclass(frozen=True)
class Day:
    date: date
    samples: tuple[Path, ...]
    """Of this day and the two beside it, less those that its pruned slices were made from."""
    pruned_slices: tuple[Path, ...]
    pruned_thresholds: tuple[str, ...]

    @property
    def number(self) -> int:
        return (self.date - _EPOCH).days

    @property
    def content(self) -> tuple[object, ...]:
        """Stored files never change, so their names stand for their content."""
        return self.date, [path.name for path in (*self.samples, *self.pruned_slices)]


def stored_days(connection: Connection, store: Store) -> dict[date, Day]:
    samples, pruned = (files_by_day(store, table) for table in (SAMPLES, PRUNED_SLICES))
    judged: defaultdict[date, set[str]] = defaultdict(set)
    thresholds: defaultdict[date, set[str]] = defaultdict(set)
    for row in fetch_rows(connection, f"select * exclude source_ids from {PRUNED_DAYS.name}"):
        judged[row["day"]].update(row["sample_files"])
        thresholds[row["day"]].add(row["thresholds"])
    days = {}
    for day in sorted({*(near for sampled in samples for near in days_around(sampled)), *pruned}):
        files = (f for near in days_around(day) for f in samples[near] if f.name not in judged[day])
        paths = (tuple(map(store.path, each)) for each in (files, pruned[day]))
        days[day] = Day(day, next(paths), next(paths), tuple(sorted(thresholds[day])))
    return days


def files_by_day(store: Store, table: Table) -> defaultdict[date, list[StoredFile]]:
    files = defaultdict(list)
    for file in sorted(store.files(table), key=lambda file: file.name):
        files[date.fromisoformat(file.partition.removeprefix(PRUNED_SERIES_PREFIX))].append(file)
    return files


def days_around(day: date) -> list[date]:
    return [day + timedelta(days=offset) for offset in (-1, 0, 1)]


def create_slices(connection: Connection, settings: Settings, files: Mapping[Day, Path]) -> None:
    """Creates `slices`, and `pruning_warnings` for the pruned days among them."""
    if files:
        connection.execute(f"create view slices as from {read_parquet(files.values())}")
    else:
        connection.register("no_slices", SLICE_SCHEMA.to_frame())
        connection.execute("create table slices as from no_slices")
    warnings = [
        {"kind": str(warning), "day": day.date}
        for day, path in files.items()
        if day.pruned_slices
        for warning in _warnings(day, path, settings)
    ]
    create_table(connection, "pruning_warnings", {"kind": TEXT, "day": "DATE"}, warnings)


class Slicer:
    """Its connection has a month's plan: `core_sampled_gpus` and `core_run_edges`."""

    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        budget: Budget,
        open_pool: Callable[[], AbstractContextManager[Pool]],
    ) -> None:
        self._connection, self._open_pool = connection, open_pool
        self._rules = SliceRules.of(settings.thresholds)
        self._first_ms, self._last_ms = connection.execute(
            "select coalesce(getvariable('window_first_ms'), 0), "
            "coalesce(getvariable('window_last_ms'), never_ms())"
        ).fetchall()[0]
        self._readings = budget.memory_mb * READINGS_PER_MB

    def update(self, days: Sequence[Day], cache: Cache) -> tuple[dict[Day, str], int]:
        """Each day's name in the cache, and how many of them had to be made."""
        planned = _plan_digests(self._connection, self._rules)
        names = {}
        for day in days:
            plan = planned.get(day.number), self._neighbours(day)
            digest = digest_of(day.content, plan, self._rules, CODE_DIGEST)
            names[day] = f"{day.date}-{digest}.parquet"
        missing = [day for day in days if not cache.has(names[day])]
        self.write(missing, lambda day: cache.writing(names[day]))
        return names, len(missing)

    def write(
        self,
        days: Sequence[Day],
        writing: Callable[[Day], AbstractContextManager[Path]],
        pruned_at: datetime | None = None,
    ) -> None:
        """With `pruned_at` the files have the stored form, and follow from the samples alone."""
        if not days:
            return
        with self._open_pool() as pool:
            readings = max(1, round(self._readings / min(_MOST_PARTS_AT_ONCE, pool.workers() or 1)))
            owners, parts = tee(
                (day, part) for day in days for part in self._parts(day, readings, pruned_at)
            )
            sliced = pool.map(slice_part, (part for _, part in parts))
            results = zip((day for day, _ in owners), sliced, strict=True)
            for day, day_results in groupby(results, lambda result: result[0]):
                with writing(day) as path:
                    _write_day((each for _, each in day_results), path, bool(pruned_at))

    def _neighbours(self, day: Day) -> int:
        """How many days on each side add their GPUs, whose readings may hold into this one.

        Outside the month's window only the hosts of long runs count, and they have their own rows.
        """
        return int(self._first_ms <= day.number * DAY_MS < self._last_ms)

    def _parts(self, day: Day, readings: int, pruned_at: datetime | None) -> Iterator[DayPart]:
        """A host is never split. Parts follow the order of the names, as the stored files do."""
        start_ms, beside = day.number * DAY_MS, self._neighbours(day)
        first_ms, last_ms = self._rules.window_ms(start_ms)
        gpus = self._connection.sql(f"""
            with gpus as (
                select name, gpu_index, host, bool_or(day = {day.number}) as is_own_day,
                    first(near_idle_w order by day <> {day.number}, day) as near_idle_w
                from core_sampled_gpus
                where day between {day.number - beside} and {day.number + beside}
                group by all
            ),
            sizes as (
                select host as name, sum(readings * if(mig_slice is null, 1, 2) * overlap_ms(
                    epoch_ms(first_at), epoch_ms(last_at) + 1, {first_ms}, {last_ms}
                ) / (epoch_ms(last_at) + 1 - epoch_ms(first_at))) as readings
                from sample_series
                where epoch_ms(first_at) < {last_ms} and {first_ms} <= epoch_ms(last_at)
                group by host
            ),
            hosts as (
                select host, min(name) as first_name, sum(readings) as host_readings,
                    (sum(host_readings) over (order by first_name) - host_readings)::bigint
                        // {readings} as part
                from (select distinct name, host from gpus) left join sizes using (name)
                group by host
            )
            select gpus.*, part from gpus join hosts using (host)
            order by first_name, gpu_index, name
        """).pl()
        edges = self._connection.sql(
            f"select host, gpu_index::integer as gpu_index, at_ms from core_run_edges "
            f"where at_ms between {first_ms} and {last_ms}"
        ).pl()
        edges = edges.join(gpus.select("host", "part").unique(), on="host")
        edges_by_part = edges.partition_by("part", as_dict=True)
        for key, own in (gpus.partition_by("part", as_dict=True) or {(): gpus}).items():
            pruned = () if pruned_at else day.pruned_slices
            own_edges = edges_by_part.get(key, edges.clear())
            yield DayPart(start_ms, day.samples, pruned, own, own_edges, self._rules, pruned_at)


def _write_day(parts: Iterator[Sliced], path: Path, is_kept: bool) -> None:
    slices, warnings = next(parts)
    rows = slices.to_arrow()
    with pq.ParquetWriter(
        path,
        rows.schema,
        compression="zstd" if is_kept else "lz4",
        use_dictionary=is_kept or ["host", "signal"],
        store_schema=False,
    ) as writer:
        writer.write_table(rows)
        for slices, more_warnings in parts:
            writer.write_table(slices.to_arrow())
            warnings |= more_warnings
        writer.add_key_value_metadata({_WARNINGS_KEY: " ".join(sorted(warnings))})


def _warnings(day: Day, path: Path, settings: Settings) -> list[str]:
    with reading_stored(path, "Run `gpuledger build --full`."):
        warnings: list[str] = pq.read_metadata(path).metadata[_WARNINGS_KEY].decode().split()
    now = settings.thresholds.model_dump().items()
    if not all(json.loads(then).items() <= now for then in day.pruned_thresholds):
        warnings.append(PruningWarning.THRESHOLDS)
    return warnings


def _plan_digests(connection: Connection, rules: SliceRules) -> dict[int, list[tuple[int, ...]]]:
    """For each day, sums that change with its GPUs and edges. No row of them leaves DuckDB."""
    rows = connection.execute(f"""
        select day, true, true, count(*), sum(hash(hash(name, gpu_index, host, near_idle_w)))
        from core_sampled_gpus group by day
        union all
        select at_ms // {DAY_MS}, at_ms % {DAY_MS} <= {rules.margin_ms},
            at_ms % {DAY_MS} >= {DAY_MS - rules.margin_ms},
            count(*), sum(hash(hash(host, gpu_index, at_ms)))
        from core_run_edges group by all
        order by all
    """).fetchall()
    sums = defaultdict(list)
    for day, reaches_back, reaches_on, *totals in rows:
        for near in range(day - reaches_back, day + reaches_on + 1):
            sums[near].append((day, *totals))
    return sums
