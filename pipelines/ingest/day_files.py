"""Writes a day's samples as they are stored: in order, with no reading in it twice."""

import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow
import pyarrow.parquet

from gpuledger.models.algorithms.slicing import format_rank
from gpuledger.models.stored.samples import SAMPLE_SERIES
from gpuledger.pipelines.ingest.external_sort import SCHEMA, has_one_value, in_order

_HOUR_US = 3_600_000_000
_DAY_US = 24 * _HOUR_US
_READING = ["series", "ts"]
_ROW_GROUP_ROWS = 1 << 17
# A build reads the first and last hours of neighbouring days, so those get their own row groups.
_BAND_HOURS = ((0, 1), (2, 21), (22, 23))


@dataclass(frozen=True)
class DayFile:
    day: str
    path: Path
    series_path: Path
    shared_path: Path | None
    """Each source's own form of the readings that several gave."""


def write_day(day: str, groups: Iterable[pl.DataFrame], folder: Path) -> DayFile:
    """Each group has all readings of its hosts, whose names follow those of the group before."""
    path, series = folder / f"{uuid.uuid4().hex}.parquet", []
    shared_path, shared_writer = path.with_suffix(".shared"), None
    with _writer(path) as writer, ExitStack() as later:
        for group in groups:
            samples, shared = _without_repeats(in_order(group))
            if len(shared):
                shared_writer = shared_writer or later.enter_context(_writer(shared_path))
                shared_writer.write_table(_as_arrow(shared.drop("series"), writer.schema))
            series.append(_series_of(samples))
            for band in _bands(samples.drop("series")):
                writer.write_table(_as_arrow(band, writer.schema), _ROW_GROUP_ROWS)
    written = DayFile(
        day, path, path.with_suffix(".series"), shared_path if shared_writer else None
    )
    pl.concat(series).write_parquet(written.series_path)
    return written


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
        if column.null_count() == len(column):
            columns.append(pyarrow.nulls(len(column), field.type))
        elif has_one_value(column):
            first = column[:1].to_arrow()
            indices = pyarrow.repeat(first.indices[0], len(column))
            columns.append(pyarrow.DictionaryArray.from_arrays(indices, first.dictionary))
        else:
            columns.append(column.to_arrow())
    return pyarrow.Table.from_arrays(columns, schema=schema)


def _bands(samples: pl.DataFrame) -> list[pl.DataFrame]:
    if len(samples) <= _ROW_GROUP_ROWS:
        return [samples]
    time_us = samples["ts"].to_physical().to_numpy()
    hour = pl.Series((time_us - time_us[0] // _DAY_US * _DAY_US) // _HOUR_US)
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


def _without_repeats(samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Keeps the better of two readings at one instant, whatever order they were loaded in.

    Also returns the readings that were merged across sources, as they were.
    """
    series, ts = (samples[name].to_physical().to_numpy() for name in _READING)
    if not ((series[1:] == series[:-1]) & (ts[1:] == ts[:-1])).any():
        return samples, samples[:0]
    is_repeat = pl.all_horizontal(pl.col(_READING).eq_missing(pl.col(_READING).shift()))
    preference: list[pl.Expr | str] = [pl.col("util_pct").is_null(), format_rank(), "format"]
    has_twin = is_repeat | is_repeat.shift(-1, fill_value=False)
    # Merge readings of the same format, since a saved query result has only one metric.
    twins = samples.filter(has_twin)
    source = pl.col("source_id").to_physical()
    shared = twins.filter(source.min().over(_READING) != source.max().over(_READING))
    merged = (
        twins.group_by(*_READING, "format")
        .agg(pl.all().max())
        .select(samples.columns)
        .sort(*_READING, *preference, nulls_last=True)
        .filter(~is_repeat)
    )
    return pl.concat([samples.filter(~has_twin), merged]).sort(_READING), shared
