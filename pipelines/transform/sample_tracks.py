"""Reads the stored samples for slicing. It decodes only the row groups and columns that matter."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuledger.models.algorithms.readings import Array, Track, changes, rank_of
from gpuledger.models.algorithms.slicing import MIG_INDEX_STRIDE

_TEXTS = ["host", "mig_slice", "format"]
_MEASURES = ["util_pct", "mem_used_mib", "power_w", "mem_bandwidth_pct"]
_MIG_SLICES = 256

Wanted = Mapping[tuple[str, int], tuple[int, float]]
"""From a host's name as loaded and a GPU or lane, to its series' number and near-idle power."""


class _Bounds(NamedTuple):
    first_us: float
    last_us: float
    # As bytes, since a writer may cut a long name's bounds within a character.
    first_host: bytes
    last_host: bytes


def read_tracks(path: Path, wanted: Wanted, window_ms: tuple[int, int]) -> list[Track]:
    names = sorted({name.encode() for name, _ in wanted})
    first_us, last_us = (ms * 1000 for ms in window_ms)
    metadata, all_bounds = _outline(path)
    tracks: list[Track] = []
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=_TEXTS, pre_buffer=False) as file:
        for number, bounds in enumerate(all_bounds):
            if bounds.last_us < first_us or bounds.first_us >= last_us:
                continue
            if bisect_left(names, bounds.first_host) == bisect_right(names, bounds.last_host):
                continue
            constants = _constants(metadata, number)
            varying = [name for name in _TEXTS if name not in constants]
            measures = [name for name in _MEASURES if name in metadata.schema.names]
            table = file.read_row_group(
                number, ["ts", "gpu_index", *measures, *varying], use_threads=False
            )
            for batch in table.to_batches():
                tracks += _tracks(batch, constants, wanted, first_us, last_us)
    return tracks


# Every part of three days asks for it, and a stored file never changes.
@lru_cache(maxsize=6)
def _outline(path: Path) -> tuple[pq.FileMetaData, list[_Bounds]]:
    metadata = pq.read_metadata(path)

    def span(number: int, name: str, widest: tuple[Any, Any]) -> tuple[Any, Any]:
        found = _statistics(metadata, number, name)
        return (found.min_raw, found.max_raw) if found and found.has_min_max else widest

    return metadata, [
        _Bounds(*span(number, "ts", (-inf, inf)), *span(number, "host", (b"", b"\xff")))
        for number in range(metadata.num_row_groups)
    ]


def _statistics(metadata: pq.FileMetaData, row_group: int, name: str) -> Any:
    return metadata.row_group(row_group).column(metadata.schema.names.index(name)).statistics


def _constants(metadata: pq.FileMetaData, row_group: int) -> dict[str, str | None]:
    """The text columns that have one value, as most do."""
    constants: dict[str, str | None] = {}
    for name in ("mig_slice", "format"):
        found = _statistics(metadata, row_group, name)
        if not found or not found.has_null_count:
            continue
        if found.null_count == metadata.row_group(row_group).num_rows:
            constants[name] = None
        elif not found.null_count and found.has_min_max and found.min_raw == found.max_raw:
            constants[name] = found.min
    return constants


def _tracks(
    batch: pa.RecordBatch,
    constants: Mapping[str, str | None],
    wanted: Wanted,
    first_us: int,
    last_us: int,
) -> list[Track]:
    ts_us = _values(batch["ts"], np.int64, 0)
    gpu_index = _values(batch["gpu_index"], np.int16, -1)
    is_inside = (ts_us >= first_us) & (ts_us < last_us)
    codes = {
        name: _values(batch[name].indices, np.int32, -1) for name in _TEXTS if name not in constants
    }
    bounds = np.append(np.flatnonzero(changes(is_inside, gpu_index, *codes.values())), len(batch))
    inside = np.flatnonzero(is_inside[bounds[:-1]])
    firsts = bounds[inside]

    def texts(name: str) -> list[Any]:
        if name in constants:
            return [constants[name]] * len(firsts)
        spellings = [*batch[name].dictionary.to_pylist(), None]
        return [spellings[code] for code in codes[name][firsts].tolist()]

    def measure(name: str) -> Array:
        if name in batch.schema.names and batch[name].null_count < len(batch):
            return _values(batch[name], np.float32, np.nan)
        return np.broadcast_to(np.float32(np.nan), len(batch))

    columns = [ts_us, *map(measure, _MEASURES)]
    tracks = [
        Track(found[0], ts, rank, found[1], rows, columns)
        for host, mig_slice, rank, gpu, ts, rows in zip(
            texts("host"),
            texts("mig_slice"),
            map(rank_of, texts("format")),
            gpu_index[firsts].tolist(),
            ts_us[firsts].tolist(),
            map(slice, firsts.tolist(), bounds[inside + 1].tolist()),
            strict=True,
        )
        for lane in (_lanes(gpu, mig_slice) if mig_slice else (gpu,))
        if (found := wanted.get((host, lane)))
    ]
    if 4 * sum(track.rows.stop - track.rows.start for track in tracks) > len(batch):
        return tracks
    return list(map(_with_own_columns, tracks))


def _with_own_columns(track: Track) -> Track:
    """So that a few rows do not keep their whole row group in memory."""
    columns = [column[track.rows].copy() for column in track.columns]
    return track._replace(rows=slice(0, len(columns[0])), columns=columns)


def _lanes(gpu_index: int, mig_slice: str) -> tuple[int, ...]:
    """A MIG slice's readings also count for the whole GPU."""
    if mig_slice.isdecimal() and int(mig_slice) < _MIG_SLICES:
        return gpu_index, gpu_index + MIG_INDEX_STRIDE * (1 + int(mig_slice))
    return (gpu_index,)


def _values(column: pa.Array, dtype: type, unknown: float) -> Array:
    """Arrow's own conversion imports pandas, which takes as long as slicing several days."""
    validity, data = column.buffers()
    rows = slice(column.offset, column.offset + len(column))
    assert column.type.bit_width == 8 * np.dtype(dtype).itemsize
    values: Array = np.frombuffer(data, dtype, rows.stop)[rows]
    if not column.null_count:
        return values
    is_known = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
    return np.where(is_known, values, dtype(unknown))
