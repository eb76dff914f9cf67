"""The unit of slicing: some hosts' day. It runs in a thread here, or on a Dask worker."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl
import pyarrow as pa

from gpuledger.models.algorithms import pruning, readings, slicing
from gpuledger.models.algorithms.pruning import PruningWarning, as_stored, restore
from gpuledger.models.algorithms.slicing import SliceRules, edge_keys_of, slice_day
from gpuledger.models.errors import CheckFailedError, GpuledgerError
from gpuledger.pipelines.transform import sample_tracks
from gpuledger.pipelines.transform.sample_tracks import read_tracks

# Of only the code that slices, so that a change to a rule keeps the cached slices.
CODE_DIGEST = hashlib.sha256(
    b"".join(
        Path(str(path)).read_bytes()
        for path in (__file__, *(m.__file__ for m in (pruning, readings, slicing, sample_tracks)))
    )
).hexdigest()

Sliced = tuple[pl.DataFrame, set[PruningWarning]]


@dataclass(frozen=True)
class DayPart:
    start_ms: int
    sample_files: tuple[Path, ...]
    pruned_files: tuple[Path, ...]
    gpus: pl.DataFrame
    """`name` (a host as its samples spell it), `gpu_index`, `host`, `near_idle_w`, `is_own_day`."""
    edges: pl.DataFrame
    rules: SliceRules
    pruned_at: datetime | None = None
    """Set to get the slices in their stored form."""


def slice_part(part: DayPart) -> Sliced:
    gpus = part.gpus.with_columns(series=pl.struct("host", "gpu_index").rle_id().cast(pl.Int64))
    series = gpus.select("host", "gpu_index").unique(maintain_order=True)
    edge_keys = edge_keys_of(series, part.edges, part.start_ms)
    wanted = {
        (name, gpu_index): (number, near_idle_w)
        for name, gpu_index, number, near_idle_w in gpus.select(
            "name", "gpu_index", "series", pl.col("near_idle_w").fill_null(float("nan"))
        ).iter_rows()
    }
    tracks = []
    for path in part.sample_files:
        with reading_stored(path):
            tracks += read_tracks(path, wanted, part.rules.window_ms(part.start_ms))
    slices = slice_day(tracks, series, edge_keys, part.start_ms, part.rules)
    if part.pruned_at:
        kept = as_stored(slices, gpus, part.pruned_at)
        if not restore(kept, slices.clear(), gpus, edge_keys, part.start_ms)[0].equals(slices):
            raise CheckFailedError(
                "A day's slices did not come back from their stored form, so nothing was pruned. "
                "This is a fault in gpuledger. Please report it, and unset `keep_samples_days`."
            )
        return kept, set()
    if not part.pruned_files:
        return slices, set()
    stored = []
    for path in part.pruned_files:
        with reading_stored(path):
            rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            if "power_w" not in rows.collect_schema():  # pruned by version 0.1
                rows = rows.with_columns(
                    power_w=pl.lit(None, pl.Int64), has_traffic=pl.lit(None, pl.Boolean)
                )
            stored.append(rows.filter(pl.col("host").is_in(gpus["name"].to_list())).collect())
    return restore(pl.concat(stored), slices, gpus, edge_keys, part.start_ms)


@contextmanager
def reading_stored(path: Path, remedy: str = "Restore the file from a backup.") -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, pl.exceptions.ComputeError) as error:
        raise GpuledgerError(
            f"Cannot read the stored data in {path}: {str(error).splitlines()[0]}\nThe warehouse "
            f"was left as it was. {remedy}"
        ) from None
