"""Cuts one day of samples into slices of GPU time.

A slice never crosses an hour or a run's edge, and has one `signal`:

    blank     the GPU was read, but gave no utilisation
    quiet     in a streak under the idle threshold that is long, or borders on missing data
    spinning  in a long streak of full utilisation at near-idle power
    low       the 15-minute mean, leaving out quiet time, is under the stall threshold
    busy      anything else

A signal is no verdict. The SQL models check how long it lasted under one holder, over all days.

Each measure becomes a running sum over the readings. Its total over any span is then two binary
searches and a subtraction, in exact integers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Self

import numpy as np
import polars as pl

from gpuledger.models.readings import (
    BLANK,
    DAY_MS,
    FORMATS_BEST_FIRST,
    HOUR_MS,
    KEYS_PER_SERIES,
    MINUTE_MS,
    QUIET,
    SPINNING,
    WORKING,
    Array,
    Holds,
    Readings,
    Track,
    changes,
    holds_of,
    readings_of,
)
from gpuledger.models.readings import HOLD_INTERVALS as HOLD_INTERVALS
from gpuledger.models.readings import LONGEST_HOLD_MS as LONGEST_HOLD_MS
from gpuledger.models.settings.thresholds import Thresholds

# A MIG slice is one more series of its host, as `lane_of` in macros.sql numbers them.
GPUS_PER_LANE = 1024

_SIGNALS = pl.Series(["blank", "quiet", "spinning", "busy", "low"])
_GRID = np.arange(DAY_MS, 2 * DAY_MS + 1, 5 * MINUTE_MS)
# Few enough to stay in the processor's cache, and enough to spread the cost of each NumPy call.
_READINGS_PER_BATCH = 100_000

SLICE_SCHEMA = pl.Schema(
    {
        "host": pl.String(),
        "gpu_index": pl.Int32(),
        "start_ms": pl.Int64(),
        "end_ms": pl.Int64(),
        "signal": pl.String(),
        # Utilisation in hundredths of a percent, times milliseconds.
        "busy_bp_ms": pl.Int64(),
        "quiet_ms": pl.Int64(),
        "memory_mib_ms": pl.Int64(),
        "peak_5min_bp": pl.Int64(),
        # 0 where no reading gave it.
        "peak_memory_mib": pl.Int64(),
        # Set where the reading was taken before the edge that starts the slice. It then holds
        # only for a GPU that did not change hands at that edge.
        "read_at_ms": pl.Int64(),
        # The last reading before a gap still holds, but no longer shows that the machine is up.
        "is_tail": pl.Boolean(),
    }
)

SUMMED_MEASURES = ("busy_bp_ms", "quiet_ms", "memory_mib_ms")


@dataclass(frozen=True)
class SliceRules:
    idle_util_bp: int
    quiet_streak_ms: int
    hung_util_bp: int
    hung_streak_ms: int
    stalled_util_bp: int

    @classmethod
    def of(cls, thresholds: Thresholds) -> Self:
        return cls(
            round(thresholds.idle_util_pct * 100),
            round(min(thresholds.idle_minutes, thresholds.work_gap_minutes) * MINUTE_MS),
            round(thresholds.hung_util_pct * 100),
            round(thresholds.hung_minutes * MINUTE_MS),
            round(thresholds.stalled_util_pct * 100),
        )

    @property
    def margin_ms(self) -> int:
        """How far into each neighbouring day a streak must be followed to know it is long."""
        return max(self.quiet_streak_ms, self.hung_streak_ms) + LONGEST_HOLD_MS

    def window_ms(self, day_start_ms: int) -> tuple[int, int]:
        return day_start_ms - self.margin_ms, day_start_ms + DAY_MS + self.margin_ms


def format_rank() -> pl.Expr:
    """Lower is better, where two formats cover one GPU."""
    ranks = {name: rank for rank, name in enumerate(FORMATS_BEST_FIRST)}
    return pl.col("format").replace_strict(ranks, default=len(ranks), return_dtype=pl.Int8)


def edge_keys_of(series: pl.DataFrame, edges: pl.DataFrame, day_start_ms: int) -> Array:
    """The sorted keys at which each series is cut. One lies before all its readings.

    `series` has `host` and `gpu_index`, and a series' number is its row there. `edges` has `host`,
    `gpu_index` (NULL for all of the host's series) and `at_ms`.
    """
    bases = np.arange(len(series)) * KEYS_PER_SERIES
    if edges.is_empty():
        return bases
    numbered = series.with_columns(base=bases)
    matched = (
        edges.join(numbered, on=["host", "gpu_index"]),
        edges.filter(pl.col("gpu_index").is_null()).join(numbered, on="host"),
    )
    keys = (found["base"].to_numpy() + found["at_ms"].to_numpy() for found in matched)
    return sorted_set(bases, *(key - (day_start_ms - DAY_MS) for key in keys))


def slice_day(
    tracks: Sequence[Track],
    series: pl.DataFrame,
    edge_keys: Array,
    day_start_ms: int,
    rules: SliceRules,
) -> pl.DataFrame:
    """`tracks` cover the day and its margins. No series bears on another's slices."""
    origin_ms = day_start_ms - DAY_MS
    batches = [_slice_batch(batch, edge_keys, origin_ms, rules) for batch in _batches(tracks)]
    if not batches:
        return SLICE_SCHEMA.to_frame()
    slices = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    number = slices["start"] // KEYS_PER_SERIES
    shift_ms = origin_ms - number * KEYS_PER_SERIES
    read_at_ms = pl.Series(slices["read_at"] + shift_ms)
    columns = {
        **slices,
        "host": series["host"].gather(number),
        "gpu_index": series["gpu_index"].gather(number),
        "start_ms": slices["start"] + shift_ms,
        "end_ms": slices["end"] + shift_ms,
        "signal": _SIGNALS.gather(slices["signal"]),
        "read_at_ms": read_at_ms.scatter(np.flatnonzero(slices["read_at"] == 0), None),
    }
    return pl.DataFrame({name: columns[name] for name in SLICE_SCHEMA}, SLICE_SCHEMA)


def _batches(tracks: Sequence[Track]) -> Iterator[list[Track]]:
    batch: list[Track] = []
    size = 0
    by_series = attrgetter("series")
    for _, group in groupby(sorted(tracks, key=by_series), by_series):
        own = sorted(group, key=lambda track: track.ts_us[0])
        batch += own
        size += len(_GRID) + sum(len(track.ts_us) for track in own)
        if size >= _READINGS_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _slice_batch(
    tracks: list[Track], edge_keys: Array, origin_ms: int, rules: SliceRules
) -> dict[str, Array]:
    bases = np.array(sorted({track.series for track in tracks})) * KEYS_PER_SERIES
    first, last = np.searchsorted(edge_keys, [bases[0], bases[-1] + KEYS_PER_SERIES])
    edge_keys = edge_keys[first:last]
    readings = readings_of(tracks, origin_ms, rules.idle_util_bp, rules.hung_util_bp)
    holds = holds_of(readings.key, edge_keys)
    starts, ends, states = _streaks(holds, readings.state, rules)
    cuts = np.concatenate([edge_keys, starts, ends, holds.tails_before_gaps])
    is_in_day = cuts % KEYS_PER_SERIES // DAY_MS == 1
    cuts = sorted_set((bases[:, None] + _GRID).ravel(), np.sort(cuts[is_in_day]))
    pieces = _pieces(cuts, readings, holds, edge_keys)
    pieces["state"] = states[_latest(starts, pieces["start"])]
    return _merge(pieces, rules)


def sorted_set(*keys: Array) -> Array:
    merged = np.sort(np.concatenate(keys), kind="stable")
    distinct: Array = merged[changes(merged)]
    return distinct


def _latest(marks: Array, keys: Array) -> Array:
    """For each of many sorted keys, the last of a few sorted marks that is not after it."""
    firsts = np.searchsorted(keys, marks)
    return np.repeat(np.arange(-1, len(marks)), np.diff(firsts, prepend=0, append=len(keys)))


def _streaks(holds: Holds, state: Array, rules: SliceRules) -> tuple[Array, Array, Array]:
    """Unbroken spans of one state. Those too short to matter are merged into `WORKING`."""
    start, end, state = _join_up(holds.start, holds.end, state)
    touches_next = end[:-1] == start[1:]
    is_enclosed = np.zeros(len(start), bool)
    is_enclosed[1:-1] = (touches_next & (state[:-1] != BLANK))[:-1]
    is_enclosed[:-1] &= touches_next & (state[1:] != BLANK)
    matters = (
        (state == BLANK)
        | ((state == QUIET) & ((end - start >= rules.quiet_streak_ms) | ~is_enclosed))
        | ((state == SPINNING) & (end - start >= rules.hung_streak_ms))
    )
    return _join_up(start, end, np.where(matters, state, WORKING))


def _join_up(start: Array, end: Array, state: Array) -> tuple[Array, Array, Array]:
    firsts, lasts = unbroken(start, end, state)
    return start[firsts], end[lasts], state[firsts]


def unbroken(start: Array, end: Array, *alike: Array) -> tuple[Array, Array]:
    """The first and last rows of each series of spans that touch and are alike."""
    is_first = changes(*alike)
    is_first[1:] |= start[1:] != end[:-1]
    firsts = np.flatnonzero(is_first)
    return firsts, firsts + np.diff(firsts, append=len(start)) - 1


def _pieces(cuts: Array, readings: Readings, holds: Holds, edge_keys: Array) -> dict[str, Array]:
    """The measures between each pair of neighbouring cuts, where a reading holds."""
    row = np.maximum(np.searchsorted(holds.start, cuts, side="right") - 1, 0)
    held_ms = holds.end - holds.start
    row_start, row_ms = holds.start[row], held_ms[row]
    into_row_ms = np.clip(cuts - row_start, 0, row_ms)
    past_cut_ms = row_ms - into_row_ms
    # The day's last cut is followed by another series' first, more than a day later.
    is_held = ((cuts >= row_start) & (past_cut_ms > 0))[:-1] & (np.diff(cuts) < DAY_MS)
    held = np.flatnonzero(is_held)

    def between_cuts(rate: Array) -> Array:
        running = np.cumsum(rate * held_ms)[row] - rate[row] * past_cut_ms
        totals: Array = np.diff(running)[held]
        return totals

    # A piece has the readings from its own first up to the next piece's, if that began earlier.
    peak_memory_mib = np.maximum(
        np.maximum.reduceat(readings.memory_mib, row)[:-1],
        (readings.memory_mib[row] * (into_row_ms > 0))[1:],
    )
    start, first_row = cuts[held], row[held]
    segment = _latest(edge_keys, start)
    read_key = readings.key[first_row]
    return {
        "start": start,
        "end": cuts[held + 1],
        "segment": segment,
        "busy_bp_ms": between_cuts(readings.util_bp),
        "quiet_ms": between_cuts(readings.state == QUIET),
        "memory_mib_ms": between_cuts(readings.memory_mib),
        "peak_memory_mib": peak_memory_mib[held],
        "read_at": read_key * (read_key < edge_keys[segment]),
        "is_tail": start >= holds.tail[first_row],
    }


def _merge(pieces: dict[str, Array], rules: SliceRules) -> dict[str, Array]:
    """Judges the 5- and 15-minute means, then joins neighbouring pieces that are alike."""
    start, end, state, segment = (pieces[name] for name in ("start", "end", "state", "segment"))
    busy, length_ms = pieces["busy_bp_ms"], end - start
    cell, quarter = start // (5 * MINUTE_MS), start // (15 * MINUTE_MS)

    shortfall = (busy - length_ms * rules.stalled_util_bp) * (state >= SPINNING)
    # A run's edge leaves a short, noisy part of a window, so either mean may call it low.
    is_low = (_total(shortfall, quarter) < 0) | (_total(shortfall, quarter, segment) < 0)
    signal = state + (is_low & (state == WORKING))
    observed_ms = np.maximum(_total(length_ms * (state != BLANK), cell), 1)
    mean_5min_bp = _total(busy, cell, segment) // observed_ms

    read_at, is_tail = pieces["read_at"], pieces["is_tail"]
    firsts, lasts = unbroken(start, end, start // HOUR_MS, segment, signal, read_at, is_tail)
    return {
        "start": start[firsts],
        "end": end[lasts],
        "signal": signal[firsts],
        "read_at": read_at[firsts],
        "is_tail": is_tail[firsts],
        **{name: np.add.reduceat(pieces[name], firsts) for name in SUMMED_MEASURES},
        "peak_memory_mib": np.maximum.reduceat(pieces["peak_memory_mib"], firsts),
        "peak_5min_bp": np.maximum.reduceat(mean_5min_bp, firsts),
    }


def _total(values: Array, *within: Array) -> Array:
    """For each row, the sum over its neighbours that are alike."""
    bounds = np.append(np.flatnonzero(changes(*within)), len(values))
    running = np.concatenate([[0], np.cumsum(values)])
    return np.repeat(np.diff(running[bounds]), np.diff(bounds))
