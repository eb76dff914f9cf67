"""The per-day step of a build. A day is sliced again only if something it depends on changed."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby, tee
from pathlib import Path

import pyarrow.parquet as pq

from gpuledger.models.algorithms.pruning import PruningWarning
from gpuledger.models.algorithms.readings import DAY_MS
from gpuledger.models.algorithms.slicing import SliceRules
from gpuledger.models.database import Connection, create_table, fetch_rows
from gpuledger.models.schema import TEXT, Table
from gpuledger.models.settings import Settings
from gpuledger.models.stored.pruned import PRUNED_DAYS, PRUNED_SLICES
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store, StoredFile
from gpuledger.pipelines.transform.executors import open_pool
from gpuledger.pipelines.transform.slice_task import CODE_DIGEST, DayPart, Sliced, reading_stored

# An ingest replaces a day's series when it gets samples, so those of pruned ones are set apart.
PRUNED_SERIES_PREFIX = "pruned-"

_EPOCH = date(1970, 1, 1)
_DOUBTS_KEY = b"doubts"


@dataclass(frozen=True)
class Day:
    date: date
    samples: tuple[StoredFile, ...]
    """Of this day and the two beside it, less those that its pruned slices were made from."""
    series: tuple[StoredFile, ...]
    pruned_slices: tuple[StoredFile, ...]
    pruned_thresholds: tuple[str, ...]

    @property
    def number(self) -> int:
        return (self.date - _EPOCH).days


def update_slices(
    connection: Connection,
    home: Home,
    store: Store,
    settings: Settings,
    scratch: Path,
    progress: Progress,
    only_days: Collection[date] | None = None,
) -> tuple[list[Path], int]:
    """Every day's file of slices, and how many of them had to be made.

    It reads `core_sampled_gpus` and `core_run_edges`, and creates `pruning_warnings`.
    """
    folder = home.cache / "slices"
    rules = SliceRules.of(settings.thresholds)
    planned = _plan_digests(connection, rules)
    days = {folder / _file_name(day, planned, rules): day for day in plan_days(connection, store)}
    folder.mkdir(parents=True, exist_ok=True)
    cached = set(folder.iterdir())
    for outdated in cached - set(days):
        outdated.unlink()
    missing = {
        path: day
        for path, day in days.items()
        if path not in cached and (only_days is None or day.date in only_days)
    }
    write_slices(connection, store, settings, missing, scratch, progress)
    doubts = [
        {"kind": str(doubt), "day": day.date}
        for path, day in days.items()
        if day.pruned_slices and path.exists()
        for doubt in _doubts(day, path, settings)
    ]
    create_table(connection, "pruning_warnings", {"kind": TEXT, "day": "DATE"}, doubts)
    return list(days), len(missing)


def plan_days(connection: Connection, store: Store) -> list[Day]:
    samples, series, pruned = (
        files_by_day(store, table) for table in (SAMPLES, SAMPLE_SERIES, PRUNED_SLICES)
    )
    judged: defaultdict[date, set[str]] = defaultdict(set)
    thresholds: defaultdict[date, set[str]] = defaultdict(set)
    for row in fetch_rows(
        connection, f"select * exclude source_ids from ({store.select(PRUNED_DAYS)})"
    ):
        judged[row["day"]].update(row["sample_files"])
        thresholds[row["day"]].add(row["thresholds"])
    # A reading near midnight may hold into a day that has none of its own.
    dates = sorted({*(near for day in samples for near in days_around(day)), *pruned})
    return [
        Day(
            day,
            tuple(
                f for near in days_around(day) for f in samples[near] if f.name not in judged[day]
            ),
            tuple(file for near in days_around(day) for file in series[near]),
            tuple(pruned[day]),
            tuple(thresholds[day]),
        )
        for day in dates
    ]


def files_by_day(store: Store, table: Table) -> defaultdict[date, list[StoredFile]]:
    files = defaultdict(list)
    for file in sorted(store.files(table), key=lambda file: file.name):
        files[date.fromisoformat(file.partition.removeprefix(PRUNED_SERIES_PREFIX))].append(file)
    return files


def days_around(day: date) -> list[date]:
    return [day + timedelta(days=offset) for offset in (-1, 0, 1)]


def write_slices(
    connection: Connection,
    store: Store,
    settings: Settings,
    days: Mapping[Path, Day],
    scratch: Path,
    progress: Progress,
    pruned_at: datetime | None = None,
) -> None:
    """Each file appears whole. With `pruned_at` it has the stored form, from the samples alone."""
    if not days:
        return
    rules, draft = SliceRules.of(settings.thresholds), scratch / "slices.parquet"
    with open_pool(settings.build, progress) as pool:
        paths, parts = tee(
            (path, part)
            for path, day in days.items()
            for part in _parts(connection, store, day, rules, pool.readings_per_part, pruned_at)
        )
        results = zip((path for path, _ in paths), pool.map(part for _, part in parts), strict=True)
        by_day = groupby(results, lambda result: result[0])
        description = "Pruning samples" if pruned_at else "Slicing GPU time"
        for path, day_results in progress.track(by_day, len(days), description):
            _write_day((sliced for _, sliced in day_results), draft, bool(pruned_at))
            draft.replace(path)


def _write_day(parts: Iterator[Sliced], path: Path, is_kept: bool) -> None:
    slices, doubts = next(parts)
    rows = slices.to_arrow()
    with pq.ParquetWriter(
        path,
        rows.schema,
        compression="zstd" if is_kept else "lz4",
        use_dictionary=is_kept or ["host", "signal"],
        store_schema=False,
    ) as writer:
        writer.write_table(rows)
        for slices, more_doubts in parts:
            writer.write_table(slices.to_arrow())
            doubts |= more_doubts
        writer.add_key_value_metadata({_DOUBTS_KEY: " ".join(sorted(doubts))})


def _doubts(day: Day, path: Path, settings: Settings) -> list[str]:
    with reading_stored(path, "Run `gpuledger build --full`."):
        doubts: list[str] = pq.read_metadata(path).metadata[_DOUBTS_KEY].decode().split()
    now = settings.thresholds.model_dump().items()
    if not all(json.loads(then).items() <= now for then in day.pruned_thresholds):
        doubts.append(PruningWarning.THRESHOLDS)
    return doubts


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


def _file_name(day: Day, planned: Mapping[int, object], rules: SliceRules) -> str:
    # Stored files never change, so their names stand for their content.
    files = [file.name for file in (*day.samples, *day.pruned_slices)]
    digest = hashlib.sha256(repr((files, planned.get(day.number), rules, CODE_DIGEST)).encode())
    return f"{day.date}-{digest.hexdigest()[:24]}.parquet"


def _parts(
    connection: Connection,
    store: Store,
    day: Day,
    rules: SliceRules,
    readings_per_part: int,
    pruned_at: datetime | None,
) -> Iterator[DayPart]:
    """A host is never split. Parts follow the order of the names, as the stored files do."""
    start_ms = day.number * DAY_MS
    first_ms, last_ms = rules.window_ms(start_ms)
    gpus = connection.sql(f"""
        with gpus as (
            select name, gpu_index, host, bool_or(day = {day.number}) as is_own_day,
                first(near_idle_w order by day <> {day.number}, day) as near_idle_w
            from core_sampled_gpus where day between {day.number - 1} and {day.number + 1}
            group by all
        ),
        sizes as (
            select host as name, sum(readings * if(mig_slice is null, 1, 2) * greatest(0,
                least(epoch_ms(last_at) + 1, {last_ms}) - greatest(epoch_ms(first_at), {first_ms})
            ) / (epoch_ms(last_at) + 1 - epoch_ms(first_at))) as readings
            from ({store.select(SAMPLE_SERIES, list(day.series))}) group by host
        ),
        hosts as (
            select host, min(name) as first_name, sum(readings) as host_readings,
                (sum(host_readings) over (order by first_name) - host_readings)::bigint
                    // {readings_per_part} as part
            from (select distinct name, host from gpus) left join sizes using (name) group by host
        )
        select gpus.*, part from gpus join hosts using (host) order by first_name, gpu_index, name
    """).pl()
    edges = connection.sql(
        f"select host, gpu_index::integer as gpu_index, at_ms from core_run_edges "
        f"where at_ms between {first_ms} and {last_ms}"
    ).pl()
    edges = edges.join(gpus.select("host", "part").unique(), on="host")
    edges_by_part = edges.partition_by("part", as_dict=True)
    for key, own in (gpus.partition_by("part", as_dict=True) or {(): gpus}).items():
        yield DayPart(
            start_ms,
            tuple(map(store.path, day.samples)),
            () if pruned_at else tuple(map(store.path, day.pruned_slices)),
            own,
            edges_by_part.get(key, edges.clear()),
            rules,
            pruned_at,
        )
