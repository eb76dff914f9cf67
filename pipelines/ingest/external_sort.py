"""Spills readings to disk in chunks, and returns a day's in order, a few hosts at a time."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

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
        samples = pl.read_ipc(self.path.read_bytes()).with_columns(
            pl.lit(value, SCHEMA[name]).alias(name) for name, value in self.constants.items()
        )
        if not hosts.issuperset(self.rows_by_host):
            wanted = list(hosts.intersection(self.rows_by_host))
            samples = samples.filter(pl.col("host").is_in(wanted, nulls_equal=True))
        return samples.select(list(SCHEMA))


def cut_into_chunks(
    samples: pl.DataFrame, folder: Path, constants: dict[str, str]
) -> Iterator[Chunk]:
    """A column that `samples` lacks is NULL. Each chunk has one day and consecutive hosts."""
    present = [
        name
        for name in SCHEMA
        if name in samples.columns
        and name not in constants
        and (name in ("ts", "host") or samples[name].null_count() < len(samples))
    ]
    absent = {name: constants.get(name) for name in SCHEMA if name not in present}
    samples = samples.select(present).cast({name: SCHEMA[name] for name in present})
    days = samples["ts"].to_physical() // _DAY_US
    key = days * (1 << 32) + _rank(samples["host"])
    if not key.is_sorted():
        order = key.arg_sort()
        samples, days = samples[order], days[order]
    start = 0
    for length, number in days.rle().struct.unnest().iter_rows():
        day = str(date(1970, 1, 1) + timedelta(days=number))
        for rows in samples.slice(start, length).iter_slices(_CHUNK_ROWS):
            path = folder / f"{uuid.uuid4().hex}.arrow"
            rows.write_ipc(path, compression="lz4")
            hosts = rows["host"].rle().struct.unnest().iter_rows()
            yield Chunk(day, path, {host: count for count, host in hosts}, absent)
        start += length


def in_groups_of_hosts(chunks: Sequence[Chunk], group_rows: int) -> Iterator[pl.DataFrame]:
    """In order of host, GPU, slice and time, with a number for each GPU or slice in `series`."""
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
        yield _in_order(pl.concat([chunk.read(hosts) for chunk in near]))


def _in_order(samples: pl.DataFrame) -> pl.DataFrame:
    gpu_index = samples["gpu_index"].cast(pl.Int64).fill_null(1 << 15) + (1 << 15)
    gpu = _rank(samples["host"]) * (1 << 17) + gpu_index
    series = gpu * (1 << 21) + _rank(samples["mig_slice"])
    keys = pl.DataFrame({"series": series, "ts": samples["ts"].to_physical()})
    samples = samples.with_columns(series=series)
    # Files come in order of GPU or of time, so the sort by both is seldom needed.
    if _is_in_order(keys):
        return samples
    keys = keys.with_row_index().sort("series", maintain_order=True)
    if not _is_in_order(keys):
        keys = keys.sort("series", "ts")
    return samples.rechunk()[keys["index"]]


def _is_in_order(keys: pl.DataFrame) -> bool:
    series, ts = keys["series"], keys["ts"]
    return series.is_sorted() and not ((ts[1:] < ts[:-1]) & (series[1:] == series[:-1])).any()


def _rank(names: pl.Series) -> pl.Series:
    """Each name's place in alphabetical order, NULL last. Numbers sort faster than names."""
    if names.null_count() == len(names):
        return pl.zeros(len(names), pl.Int64, eager=True)
    distinct = names.unique().drop_nulls().sort().to_physical()
    if len(distinct) < 2:
        return names.is_null().cast(pl.Int64)
    codes = distinct.to_list()
    places = pl.zeros(max(codes) + 1, pl.Int64, eager=True).scatter(codes, range(len(codes)))
    return places.gather(names.to_physical()).fill_null(len(codes))
