"""Keeps the stored samples as one sorted file a day, with no reading in it twice."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import polars as pl

from gpuledger.models.database import Connection, literal, read_parquet
from gpuledger.models.slicing import format_rank
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.store import Store, is_from, write_parquet

_READING = ["host", "gpu_index", "mig_slice", "ts"]


class SampleDays:
    def __init__(self, store: Store, connection: Connection, scratch: Path) -> None:
        self._store, self._connection = store, connection
        self._folder = scratch / "samples"
        self._folder.mkdir()
        self._new_files: defaultdict[str, list[Path]] = defaultdict(list)

    def add(self, query: str, source_id: str) -> None:
        folder = self._folder / source_id
        self._connection.execute(
            f"copy (select *, ts::date as day from ({query})) to {literal(folder)} "
            "(format parquet, partition_by (day))"
        )
        for path in folder.glob("day=*/*.parquet"):
            self._new_files[path.parent.name.removeprefix("day=")].append(path)

    def merge(self, withdrawn_sources: Collection[str], progress: Progress) -> None:
        affected = self._store.files_from(self._connection, SAMPLES, withdrawn_sources)
        days = {*self._new_files, *(file.partition for file in affected)}
        for day in progress.track(sorted(days), len(days), "Sorting samples"):
            stored = self._store.select(SAMPLES, self._store.files(SAMPLES, day))
            query = f"from ({stored}) where not {is_from(withdrawn_sources)}"
            if day in self._new_files:
                query += f" union all from {read_parquet(self._new_files[day])}"
            query = f"from ({query}) order by {', '.join(_READING)}"
            self._replace_day(day, _without_repeats(self._connection.sql(query).pl()))

    def _replace_day(self, day: str, samples: pl.DataFrame) -> None:
        for table in (SAMPLES, SAMPLE_SERIES):
            for file in self._store.files(table, day):
                self._store.remove(file)
        if samples.is_empty():
            return
        path = self._folder / f"{day}.parquet"
        samples.write_parquet(path, compression="zstd")
        self._store.add(self._store.stage(SAMPLES, day, path))
        series = f"""
            select {SAMPLE_SERIES.select_list()} from (
                select host, gpu_index, mig_slice, max(gpu_model) as gpu_model,
                    min(ts) as first_at, max(ts) as last_at, count(*) as readings,
                    min(power_w) filter (util_pct = 0 and power_w > 0) as idle_power_w,
                    max(power_w) as peak_power_w, max(mem_total_mib) as mem_total_mib
                from {read_parquet([path])}
                group by all
            )
        """
        path = write_parquet(self._connection, series, self._folder)
        self._store.add(self._store.stage(SAMPLE_SERIES, day, path))


def _without_repeats(samples: pl.DataFrame) -> pl.DataFrame:
    """Of two readings at one instant the better stays, by a rule that ignores load order."""
    is_repeat = pl.all_horizontal(pl.col(_READING).eq_missing(pl.col(_READING).shift()))
    if not samples.select(is_repeat.any()).item():
        return samples
    preference: list[pl.Expr | str] = [pl.col("util_pct").is_null(), format_rank(), "format"]
    has_twin = is_repeat | is_repeat.shift(-1, fill_value=False)
    # One format's readings complete each other: a saved query answer holds a single metric.
    merged = (
        samples.filter(has_twin)
        .group_by(*_READING, "format")
        .agg(pl.all().max())
        .select(samples.columns)
        .sort(*_READING, *preference, nulls_last=True)
        .filter(~is_repeat)
    )
    return pl.concat([samples.filter(~has_twin), merged]).sort(_READING, nulls_last=True)
