"""Keeps the stored samples as one file a day, with no reading in it twice."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import polars as pl
import pyarrow
import pyarrow.parquet

from gpuledger.models.algorithms.slicing import format_rank
from gpuledger.models.database import Connection, Row, column_names
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES
from gpuledger.pipelines.ingest.external_sort import (
    SCHEMA,
    Chunk,
    cut_into_chunks,
    in_groups_of_hosts,
)
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import Store

_READING = ["series", "ts"]
_BATCH_ROWS = 1 << 18
_ROW_GROUP_ROWS = 1 << 17
_BYTES_PER_READING = 2000
_TEXT = [name for name, dtype in SCHEMA.items() if dtype == pl.Categorical]
# A build reads the first and last hours of neighbouring days, so those get their own row groups.
_BAND_HOURS = ((0, 1), (2, 21), (22, 23))


class SampleDays:
    def __init__(
        self, store: Store, connection: Connection, scratch: Path, memory_limit_mb: int
    ) -> None:
        self._store, self._connection = store, connection
        self._group_rows = memory_limit_mb * 1_000_000 // _BYTES_PER_READING
        self._folder = scratch / "samples"
        self._folder.mkdir()
        self._chunks: defaultdict[str, list[Chunk]] = defaultdict(list)

    def add(self, batches: Iterable[pl.DataFrame], source: Row | None = None) -> None:
        """Takes all of the batches, or none if they end in an error."""
        labels = {name: source[name] for name in ("source_id", "format")} if source else {}
        chunks = [
            chunk for batch in batches for chunk in cut_into_chunks(batch, self._folder, labels)
        ]
        if source and not all(host for chunk in chunks for host in chunk.rows_by_host):
            raise GpuledgerError(f"{source['path']}: a reading has no host. Correct it.")
        for chunk in chunks:
            self._chunks[chunk.day].append(chunk)

    def add_query(self, query: str, source: Row) -> None:
        typed = (
            f"select {SAMPLES.select_list(column_names(self._connection, query))} from ({query})"
        )
        batches = self._connection.sql(typed).to_arrow_reader(_BATCH_ROWS)
        self.add(map(pl.DataFrame, batches), source)

    def merge(self, withdrawn_sources: Collection[str], progress: Progress) -> None:
        affected = self._store.files_from(self._connection, SAMPLES, withdrawn_sources)
        days = {*self._chunks, *(file.partition for file in affected)}
        for day in progress.track(sorted(days), len(days), "Sorting samples"):
            is_withdrawn = pl.col("source_id").is_in(list(withdrawn_sources))
            self.add(batch.filter(~is_withdrawn) for batch in self._stored(day))
            for table in (SAMPLES, SAMPLE_SERIES):
                for file in self._store.files(table, day):
                    self._store.remove(file)
            if chunks := self._chunks.pop(day, None):
                self._write_day(day, chunks)
                for chunk in chunks:
                    chunk.path.unlink()

    def _stored(self, day: str) -> Iterator[pl.DataFrame]:
        for file in self._store.files(SAMPLES, day):
            path = self._store.path(file)
            try:
                with pyarrow.parquet.ParquetFile(path, read_dictionary=_TEXT) as stored:
                    yield from map(pl.DataFrame, stored.iter_batches(_BATCH_ROWS))
            except (pyarrow.ArrowException, OSError):
                raise GpuledgerError(
                    f"{path} is missing or damaged. Restore it from a backup."
                ) from None

    def _write_day(self, day: str, chunks: list[Chunk]) -> None:
        path, series = self._folder / f"{day}.parquet", []
        with _writer(path) as writer:
            for group in in_groups_of_hosts(chunks, self._group_rows):
                samples = _without_repeats(group)
                series.append(_series_of(samples))
                for band in _bands(samples.drop("series")):
                    writer.write_table(_as_arrow(band, writer.schema), _ROW_GROUP_ROWS)
        self._store.add(self._store.stage(SAMPLES, day, path))
        path = self._folder / f"{day}-series.parquet"
        pl.concat(series).write_parquet(path)
        self._store.add(self._store.stage(SAMPLE_SERIES, day, path))


def _writer(path: Path) -> pyarrow.parquet.ParquetWriter:
    return pyarrow.parquet.ParquetWriter(
        path,
        pl.DataFrame(schema=SCHEMA).to_arrow().schema,
        compression="zstd",
        store_schema=False,  # so that codes are read back as plain text
        use_dictionary=[name for name in SCHEMA if name not in ("ts", "energy_j")],
        column_encoding={"ts": "DELTA_BINARY_PACKED"},
        write_statistics=["ts", "host", "mig_slice", "format", "source_id"],
    )


def _as_arrow(samples: pl.DataFrame, schema: pyarrow.Schema) -> pyarrow.Table:
    """Converts to Arrow, with a shortcut for the many text columns with one value or none."""
    columns = []
    for column, field in zip(samples, schema, strict=True):
        codes = column.to_physical()
        if column.null_count() == len(column):
            columns.append(pyarrow.nulls(len(column), field.type))
        elif field.name in _TEXT and not column.has_nulls() and codes.min() == codes.max():
            first = column[:1].to_arrow()
            indices = pyarrow.repeat(first.indices[0], len(column))
            columns.append(pyarrow.DictionaryArray.from_arrays(indices, first.dictionary))
        else:
            columns.append(column.to_arrow())
    return pyarrow.Table.from_arrays(columns, schema=schema)


def _bands(samples: pl.DataFrame) -> list[pl.DataFrame]:
    if len(samples) <= _ROW_GROUP_ROWS:
        return [samples]
    hour = samples["ts"].to_physical() // 3_600_000_000 % 24
    bands = (samples.filter(hour.is_between(*hours)) for hours in _BAND_HOURS)
    return [band for band in bands if len(band)]


def _series_of(samples: pl.DataFrame) -> pl.DataFrame:
    power_w = pl.col("power_w")
    return (
        samples.with_columns(pl.col("series").set_sorted())
        .group_by("series", maintain_order=True)
        .agg(
            pl.col("host", "gpu_index", "mig_slice").first(),
            gpu_model=pl.col("gpu_model").max(),
            first_at=pl.col("ts").first(),
            last_at=pl.col("ts").last(),
            readings=pl.len().cast(pl.Int64),
            idle_power_w=pl.when((pl.col("util_pct") == 0) & (power_w > 0)).then(power_w).min(),
            peak_power_w=power_w.max(),
            mem_total_mib=pl.col("mem_total_mib").max(),
        )
        .select(SAMPLE_SERIES.column_names)
        .cast({pl.Categorical: pl.String})
    )


def _without_repeats(samples: pl.DataFrame) -> pl.DataFrame:
    """Keeps the better of two readings at one instant, whatever order they were loaded in."""
    is_repeat = pl.all_horizontal(pl.col(_READING).eq_missing(pl.col(_READING).shift()))
    if not samples.select(is_repeat.any()).item():
        return samples
    preference: list[pl.Expr | str] = [pl.col("util_pct").is_null(), format_rank(), "format"]
    has_twin = is_repeat | is_repeat.shift(-1, fill_value=False)
    # Merge readings of the same format, since a saved query result has only one metric.
    merged = (
        samples.filter(has_twin)
        .group_by(*_READING, "format")
        .agg(pl.all().max())
        .select(samples.columns)
        .sort(*_READING, *preference, nulls_last=True)
        .filter(~is_repeat)
    )
    return pl.concat([samples.filter(~has_twin), merged]).sort(_READING)
