"""Converts a day's slices to the form that is kept after pruning, and back.

Slices are restored unchanged, unless runs, host names or samples have changed since. They are then
re-cut to fit the current data, and each kind of approximation gives a warning.
"""

from datetime import datetime
from enum import StrEnum

import numpy as np
import polars as pl

from gpuledger.models.algorithms.readings import DAY_MS, KEYS_PER_SERIES, Array, changes
from gpuledger.models.algorithms.slicing import (
    MIG_INDEX_STRIDE,
    SLICE_SCHEMA,
    SUMMED_MEASURES,
    sorted_set,
    unbroken,
)
from gpuledger.models.stored.pruned import PRUNED_SLICES

# The other thresholds apply after slicing, so changing them also affects pruned days.
SLICING_THRESHOLDS = {
    *("idle_util_pct", "idle_minutes", "work_gap_minutes"),
    *("hung_util_pct", "hung_power_pct", "hung_minutes", "stalled_util_pct"),
    *("idle_readings", "hung_bandwidth_pct", "no_traffic_minutes"),
}
_TIMES = {"start_ms": "started_at", "end_ms": "ended_at", "read_at_ms": "read_at"}


class PruningWarning(StrEnum):
    """The values are the kinds in the `notices` view."""

    LATE_RUNS = "pruned_before_runs"
    OVERLAP = "pruned_samples_disagree"
    ALIASES = "pruned_with_aliases"
    THRESHOLDS = "pruned_with_other_thresholds"
    POWER = "pruned_with_other_power"


def as_stored(slices: pl.DataFrame, gpus: pl.DataFrame, pruned_at: datetime) -> pl.DataFrame:
    """Stores hosts under the names that they were loaded with, which no later alias changes."""
    is_sampled_that_day = pl.col("is_own_day")
    names = (
        gpus.filter(is_sampled_that_day == is_sampled_that_day.any().over("series"))
        .sort("name")
        .group_by("host", "gpu_index")
        .agg(pl.col("name", "near_idle_w").first(), aliases=pl.col("name").slice(1))
    )
    mig_number = pl.col("gpu_index") // MIG_INDEX_STRIDE
    return (
        slices.join(names, on=["host", "gpu_index"], maintain_order="left")
        .rename(_TIMES)
        .with_columns(
            (pl.col(_TIMES.values()) * 1000).cast(pl.Datetime("us")),
            pl.col("peak_memory_mib", "power_w").replace(0, None),
            pruned_at=pl.lit(pruned_at, pl.Datetime("us")),
            host="name",
            gpu_index=(pl.col("gpu_index") % MIG_INDEX_STRIDE).cast(pl.Int16),
            mig_slice=pl.when(mig_number > 0).then(mig_number - 1).cast(pl.String),
        )
        .select(PRUNED_SLICES.column_names)
    )


def restore(
    stored: pl.DataFrame,
    late: pl.DataFrame,
    gpus: pl.DataFrame,
    edge_keys: Array,
    day_start_ms: int,
) -> tuple[pl.DataFrame, set[PruningWarning]]:
    """The day's slices. `late` holds slices of samples loaded after pruning, which fill gaps."""
    mig_number = (pl.col("mig_slice").cast(pl.Int32) + 1).fill_null(0)
    stored = (
        stored.rename({"host": "name", "near_idle_w": "near_idle_w_then"})
        .with_columns(
            pl.col("peak_memory_mib", "power_w").fill_null(0),
            pl.col("has_traffic").fill_null(False),
            gpu_index=pl.col("gpu_index").cast(pl.Int32) + mig_number * MIG_INDEX_STRIDE,
            **{name: pl.col(column).dt.epoch("ms") for name, column in _TIMES.items()},
        )
        .join(gpus, on=["name", "gpu_index"])
        .sort("pruned_at", "name")
    )
    numbers = gpus.select("host", "gpu_index", "series").unique()
    columns = [*SLICE_SCHEMA, "series"]
    candidates = pl.concat([stored[columns], late.join(numbers, on=["host", "gpu_index"])[columns]])
    slices, warnings = _fit(candidates, edge_keys, day_start_ms)
    if stored["near_idle_w"].ne_missing(stored["near_idle_w_then"]).any():
        warnings.add(PruningWarning.POWER)
    aliases = stored.filter(pl.col("aliases").list.len() > 0).explode("aliases")
    if len(aliases.join(gpus, left_on=["aliases", "host"], right_on=["name", "host"], how="anti")):
        warnings.add(PruningWarning.ALIASES)
    return slices, warnings


def _fit(
    candidates: pl.DataFrame, edge_keys: Array, day_start_ms: int
) -> tuple[pl.DataFrame, set[PruningWarning]]:
    """Resolves overlaps in favour of the first slice with a real reading, and cuts at run edges."""
    shift = candidates["series"].to_numpy() * KEYS_PER_SERIES - (day_start_ms - DAY_MS)
    start, end = (candidates[name].to_numpy() + shift for name in ("start_ms", "end_ms"))
    signal = candidates["signal"]
    weakness = 2 * (signal == "blank").to_numpy() + candidates["is_tail"].to_numpy()

    cuts = sorted_set(start, end, edge_keys)
    first_cut = np.searchsorted(cuts, start)
    counts = np.searchsorted(cuts, end) - first_cut
    row = np.repeat(np.arange(len(start)), counts)
    cut = np.arange(len(row)) + (first_cut + counts - np.cumsum(counts))[row]
    order = np.lexsort((row, weakness[row], cut))
    row, cut = row[order], cut[order]
    wins = changes(cut)

    warnings = set()
    losers = np.flatnonzero(~wins & (weakness[row] == 0))
    if (signal.gather(row[losers]) != signal.gather(row[losers - 1])).any():
        warnings.add(PruningWarning.OVERLAP)
    if (np.searchsorted(edge_keys, start, side="right") < np.searchsorted(edge_keys, end)).any():
        warnings.add(PruningWarning.LATE_RUNS)

    row, starts, ends = row[wins], cuts[cut[wins]], cuts[cut[wins] + 1]
    firsts, lasts = unbroken(starts, ends, row, np.searchsorted(edge_keys, starts, side="right"))
    row, starts, ends = row[firsts], starts[firsts], ends[lasts]

    def prorated(measure: str) -> Array:
        length_ms = (end - start)[row]
        rate, rest = np.divmod(candidates[measure].to_numpy()[row], length_ms)
        before, through = (rest * (at - start[row]) // length_ms for at in (starts, ends))
        amount: Array = rate * (ends - starts) + through - before
        return amount

    fitted = candidates[row].with_columns(
        start_ms=starts - shift[row],
        end_ms=ends - shift[row],
        **{measure: prorated(measure) for measure in SUMMED_MEASURES},
    )
    return fitted.select(SLICE_SCHEMA.names()), warnings
