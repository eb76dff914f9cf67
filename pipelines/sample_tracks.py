"""Reads the stored samples for slicing. It decodes only the row groups and columns that matter."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuledger.models.readings import Array, Track, changes, rank_of
from gpuledger.models.slicing import GPUS_PER_LANE

_TEXTS = ["host", "mig_slice", "format"]
_MEASURES = ["util_pct", "mem_used_mib", "power_w"]
_MIG_SLICES = 256

Wanted = Mapping[tuple[str, int], tuple[int, float]]
"""From a host's name as loaded and a GPU or lane, to its series' number and near-idle power."""


def read_tracks(path: Path, wanted: Wanted, window_ms: tuple[int, int]) -> list[Track]:
    names = sorted({name for name, _ in wanted})
    first_us, last_us = (ms * 1000 for ms in window_ms)
    tracks: list[Track] = []
    with pq.ParquetFile(path, read_dictionary=_TEXTS, pre_buffer=False) as file:
        places = {name: place for place, name in enumerate(file.schema_arrow.names)}
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            known = {name: group.column(places[name]).statistics for name in ("ts", *_TEXTS)}
            if not _may_hold(known["ts"], known["host"], names, first_us, last_us):
                continue
            constants = _constants(known, group.num_rows)
            varying = [name for name in _TEXTS if name not in constants]
            table = file.read_row_group(
                number, ["ts", "gpu_index", *_MEASURES, *varying], use_threads=False
            )
            for batch in table.to_batches():
                tracks += _tracks(batch, constants, wanted, first_us, last_us)
    return tracks


def _may_hold(ts: Any, host: Any, names: Sequence[str], first_us: int, last_us: int) -> bool:
    if ts and ts.has_min_max and (ts.max_raw < first_us or ts.min_raw >= last_us):
        return False
    if not (host and host.has_min_max):
        return True
    # As bytes, since a writer may cut a long name's bounds within a character.
    place = bisect_left(names, host.min_raw, key=str.encode)
    return place < len(names) and names[place].encode() <= host.max_raw


def _constants(known: Mapping[str, Any], rows: int) -> dict[str, str | None]:
    """The text columns that have one value, as most do."""
    constants: dict[str, str | None] = {}
    for name in ("mig_slice", "format"):
        if not (found := known[name]) or not found.has_null_count:
            continue
        if found.null_count == rows:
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

    columns = [ts_us, *(_values(batch[name], np.float32, np.nan) for name in _MEASURES)]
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
        return gpu_index, gpu_index + GPUS_PER_LANE * (1 + int(mig_slice))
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
