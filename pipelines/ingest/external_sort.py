"""Spills readings to disk in chunks, and returns a day's in order, a few hosts at a time."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from gpuledger.models.stored.samples import SAMPLES

_CHUNK_ROWS = 1 << 17
_DAY_US = 86_400_000_000
# Text repeats on every row, so it is kept as codes.
_POLARS_TYPES: dict[str, pl.DataType] = {
    "TIMESTAMP": pl.Datetime("us"),
    "VARCHAR": pl.Categorical(),
    "SMALLINT": pl.Int16(),
    "FLOAT": pl.Float32(),
    "DOUBLE": pl.Float64(),
}
SCHEMA = {name: _POLARS_TYPES[sql_type] for name, sql_type in SAMPLES.column_types.items()}


@dataclass(frozen=True)
class Chunk:
    day: str
    path: Path
    rows_by_host: dict[str | None, int]
    constants: dict[str, str | None]
    """The columns that have one value throughout, and are not in the file."""

    def read(self, hosts: set[str | None]) -> pl.DataFrame:
        samples = with_all_columns(pl.read_ipc(self.path.read_bytes()), self.constants)
        if not hosts.issuperset(self.rows_by_host):
            wanted = list(hosts.intersection(self.rows_by_host))
            samples = samples.filter(pl.col("host").is_in(wanted, nulls_equal=True))
        return samples


def with_all_columns(samples: pl.DataFrame, constants: Mapping[str, str | None]) -> pl.DataFrame:
    """A column that is not in `samples` has its value in `constants`, or else NULL."""
    present = {column.name: column for column in samples}
    return pl.DataFrame(
        [
            present[name]
            if name in present
            else _one_cell(name, constants.get(name)).new_from_index(0, len(samples))
            for name in SCHEMA
        ]
    )


@lru_cache(maxsize=1024)
def _one_cell(name: str, value: str | None) -> pl.Series:
    """Repeating it is quicker than a query with a literal, where there are many small chunks."""
    return pl.Series(name, [value], SCHEMA[name])


def has_one_value(column: pl.Series) -> bool:
    """Whether it is NULL throughout, or repeats one text."""
    if column.dtype != pl.Categorical or column.has_nulls():
        return column.null_count() == len(column)
    codes = column.to_physical()
    return codes.min() == codes.max()


def by_day(samples: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each day's readings, in the stored columns that `samples` has."""
    types = {name: SCHEMA[name] for name in samples.columns if name in SCHEMA}
    samples = samples.select(list(types)).cast(pl.Schema(types))
    days = samples["ts"].to_physical().to_numpy() // _DAY_US
    if (days[1:] < days[:-1]).any():
        order = days.argsort(kind="stable")
        samples, days = samples[order], days[order]
    start = 0
    while start < len(days):
        end = int(days.searchsorted(days[start], "right"))
        yield str(date(1970, 1, 1) + timedelta(days=int(days[start]))), samples[start:end]
        start = end


def cut_into_chunks(day: str, samples: pl.DataFrame, folder: Path) -> Iterator[Chunk]:
    """Each chunk has consecutive hosts."""
    constants = {column.name: column[0] for column in samples if has_one_value(column)}
    hosts = pl.Series(_rank(samples["host"]))
    if not hosts.is_sorted():
        samples = samples[hosts.arg_sort()]
    for rows in samples.iter_slices(_CHUNK_ROWS):
        path = folder / f"{uuid.uuid4().hex}.arrow"
        rows.drop(constants).write_ipc(path, compression="lz4")
        runs = rows["host"].rle().struct.unnest().iter_rows()
        yield Chunk(day, path, {host: count for count, host in runs}, constants)


def in_groups_of_hosts(chunks: Sequence[Chunk], group_rows: int) -> Iterator[pl.DataFrame]:
    """Each group has all readings of its hosts, whose names follow those of the group before."""
    rows_by_host: Counter[str | None] = Counter()
    for chunk in chunks:
        rows_by_host.update(chunk.rows_by_host)
    groups: list[set[str | None]] = []
    room = 0
    for host in sorted(rows_by_host, key=lambda host: (host is None, host)):
        if rows_by_host[host] > room:
            groups.append(set())
            room = group_rows
        groups[-1].add(host)
        room -= rows_by_host[host]
    for hosts in groups:
        near = (chunk for chunk in chunks if not hosts.isdisjoint(chunk.rows_by_host))
        yield pl.concat([chunk.read(hosts) for chunk in near], rechunk=True)


def in_order(samples: pl.DataFrame) -> pl.DataFrame:
    """In order of host, GPU, slice and time, with a number for each GPU or slice in `series`."""
    gpu_index = samples["gpu_index"].cast(pl.Int32).fill_null(1 << 15).to_numpy() + (1 << 15)
    series = (_rank(samples["host"]) << 17 | gpu_index) << 21
    if not has_one_value(samples["mig_slice"]):
        series |= _rank(samples["mig_slice"])
    ts = samples["ts"].to_physical().to_numpy()
    samples = samples.with_columns(series=series)
    # Files come in order of GPU or of time, so the sort by both is seldom needed.
    if _is_in_order(series, ts):
        return samples
    order = samples["series"].arg_sort().to_numpy()
    if not _is_in_order(series[order], ts[order]):
        order = samples.select(pl.arg_sort_by("series", "ts")).to_series().to_numpy()
    return samples.rechunk()[order]


def _is_in_order(series: np.ndarray, ts: np.ndarray) -> bool:
    steps_back = (ts[1:] < ts[:-1]) & (series[1:] == series[:-1])
    return not (steps_back.any() or (series[1:] < series[:-1]).any())


def _rank(names: pl.Series) -> np.ndarray:
    """Each name's place in alphabetical order, NULL last. Numbers sort faster than names."""
    lengths, runs = names.rle().struct.unnest()
    codes = runs.unique().sort(nulls_last=True).to_physical()
    places = runs.to_physical().replace_strict(codes, range(len(codes)), return_dtype=pl.Int64)
    return np.repeat(places.to_numpy(), lengths.to_numpy())
