"""Cuts one day of samples into slices of GPU time.

A slice never crosses an hour or a run's edge, and has one `signal`:

    blank       the GPU was read, but gave no utilisation
    quiet       in a streak under the idle threshold that is long, or borders on missing data
    no_traffic  in a long streak of full utilisation with no memory traffic
    spinning    the same with no reading of memory traffic, at near-idle power
    cool        the same at a little more power, which the run's working power must tell from work
    low         the 15-minute mean, leaving out quiet time, is under the stall threshold
    busy        anything else

A signal is not yet a verdict: the SQL models check how long it lasted for one workload, across
days.

Time is first cut into intervals, at every 5 minutes, run edge and change of streak. Measures are
summed over each interval in exact integers, each gets a signal, and like neighbours are merged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

import numpy as np
import polars as pl

from gpuledger.models.algorithms.readings import (
    BLANK,
    COOL,
    DAY_MS,
    FORMATS_BEST_FIRST,
    HOUR_MS,
    KEYS_PER_SERIES,
    MAX_VALID_MS,
    MINUTE_MS,
    NO_TRAFFIC,
    QUIET,
    SPINNING,
    WORKING,
    Array,
    Readings,
    ReadingSpans,
    Track,
    changes,
    readings_of,
    spans_of,
)
from gpuledger.models.settings.thresholds import Thresholds

# A MIG slice is an extra series of its host. The macro `mig_series_index` numbers it the same way.
MIG_INDEX_STRIDE = 1024

_SIGNALS = pl.Series(["blank", "quiet", "no_traffic", "spinning", "cool", "busy", "low"])
# Power fell with utilisation if it went down to this share of the readings beside the streak.
FALLEN_POWER_SHARE = 0.8
# A day's margins hold few readings of a very slow logger, so this many over this long are enough.
SLOW_READINGS, SLOW_STREAK_MS = 3, 2 * HOUR_MS
_GRID = np.arange(DAY_MS, 2 * DAY_MS + 1, 5 * MINUTE_MS)
# Few enough to stay in the processor's cache, and enough to spread the cost of each NumPy call.
_READINGS_PER_BATCH = 250_000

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
        # The mean, or 0 where no reading gave it.
        "power_w": pl.Int64(),
        "has_traffic": pl.Boolean(),
        # Set where the reading was taken before the edge that starts the slice. It then counts only
        # if the GPU did not change hands at that edge.
        "read_at_ms": pl.Int64(),
        # The next sample is overdue: the reading still counts, but not as proof that the host is
        # up.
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
    quiet_readings: int
    hung_bandwidth_pct: float
    no_traffic_streak_ms: int

    @classmethod
    def of(cls, thresholds: Thresholds) -> Self:
        return cls(
            round(thresholds.idle_util_pct * 100),
            round(min(thresholds.idle_minutes, thresholds.work_gap_minutes) * MINUTE_MS),
            round(thresholds.hung_util_pct * 100),
            round(thresholds.hung_minutes * MINUTE_MS),
            round(thresholds.stalled_util_pct * 100),
            thresholds.idle_readings,
            thresholds.hung_bandwidth_pct,
            round(thresholds.no_traffic_minutes * MINUTE_MS),
        )

    @property
    def margin_ms(self) -> int:
        """How far into each neighbouring day to read, to know whether a streak is long.

        The extra covers the reading that is valid at that point, and the ones that give its
        interval.
        """
        streak_ms = max(self.quiet_streak_ms, self.hung_streak_ms, self.no_traffic_streak_ms)
        return streak_ms + 2 * MAX_VALID_MS

    def window_ms(self, day_start_ms: int) -> tuple[int, int]:
        return day_start_ms - self.margin_ms, day_start_ms + DAY_MS + self.margin_ms


def format_rank() -> pl.Expr:
    """Lower is better, where two formats cover one GPU."""
    ranks = {name: rank for rank, name in enumerate(FORMATS_BEST_FIRST)}
    return pl.col("format").replace_strict(ranks, default=len(ranks), return_dtype=pl.Int8)


def edge_keys_of(series: pl.DataFrame, edges: pl.DataFrame, day_start_ms: int) -> Array:
    """The sorted keys at which each series is cut, including one before all its readings.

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
    """`tracks` cover the day and its margins. Each series is sliced independently."""
    origin_ms = day_start_ms - DAY_MS
    # After freeing a large block, glibc keeps its heap instead of mapping it again for each batch.
    np.empty(31 << 20, np.uint8)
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
    for track in sorted(tracks, key=itemgetter(0, 1)):
        if not batch or track.series != batch[-1].series:
            if size >= _READINGS_PER_BATCH:
                yield batch
                batch, size = [], 0
            size += len(_GRID)
        batch.append(track)
        size += track.rows.stop - track.rows.start
    if batch:
        yield batch


def _slice_batch(
    tracks: list[Track], edge_keys: Array, origin_ms: int, rules: SliceRules
) -> dict[str, Array]:
    bases = np.array(sorted({track.series for track in tracks})) * KEYS_PER_SERIES
    first, last = np.searchsorted(edge_keys, [bases[0], bases[-1] + KEYS_PER_SERIES])
    edge_keys = edge_keys[first:last]
    readings = readings_of(
        tracks, origin_ms, rules.idle_util_bp, rules.hung_util_bp, rules.hung_bandwidth_pct
    )
    spans = spans_of(readings.key, readings.rank, edge_keys)
    starts, ends, states = _streaks(spans, readings, rules)
    cuts = np.concatenate([edge_keys, starts, ends, spans.starts_after_edges, spans.tails])
    is_in_day = cuts % KEYS_PER_SERIES // DAY_MS == 1
    cuts = sorted_set((bases[:, None] + _GRID).ravel(), np.sort(cuts[is_in_day]))

    # An interval lies between two neighbouring cuts, where some reading is valid.
    row = np.maximum(np.searchsorted(spans.start, cuts, side="right") - 1, 0)
    since_ms, row_ms = cuts - spans.start[row], spans.length_ms[row]
    into_ms = np.minimum(np.maximum(since_ms, 0), row_ms)
    # The day's last cut is followed by another series' first, more than a day later.
    interval = np.flatnonzero(
        ((since_ms >= 0) & (since_ms < row_ms))[:-1] & (np.diff(cuts) < DAY_MS)
    )
    start, end = cuts[interval], cuts[interval + 1]
    busy = _between(readings.util_bp, spans, row, into_ms)[interval]
    segment = _latest(edge_keys, start)
    signal, mean_5min_bp = _judge(start, end, segment, states[_latest(starts, start)], busy, rules)
    read_at = readings.key[row[interval]]
    read_at *= read_at < edge_keys[segment]
    is_tail = _latest(spans.tails, start) & 1 == 0

    firsts, lasts = unbroken(start, end, start // HOUR_MS, segment, signal, read_at, is_tail)
    # Each slice's start and end cut, alternating, so every second span between them is a slice.
    bounds = np.column_stack([interval[firsts], interval[lasts] + 1]).ravel()
    row, into_ms, memory_mib = row[bounds], into_ms[bounds], readings.memory_mib
    powered_ms = end[lasts] - start[firsts]
    if not readings.power_w.all():
        powered_ms = np.maximum(_between(readings.power_w > 0, spans, row, into_ms)[::2], 1)
    return {
        "start": start[firsts],
        "end": end[lasts],
        "signal": signal[firsts],
        "read_at": read_at[firsts],
        "is_tail": is_tail[firsts],
        "busy_bp_ms": np.add.reduceat(busy, firsts),
        "quiet_ms": _between(readings.state == QUIET, spans, row, into_ms)[::2],
        "memory_mib_ms": _between(memory_mib, spans, row, into_ms)[::2],
        "peak_5min_bp": np.maximum.reduceat(mean_5min_bp, firsts),
        "peak_memory_mib": _peak(memory_mib, row, into_ms),
        "power_w": _between(readings.power_w, spans, row, into_ms)[::2] // powered_ms,
        "has_traffic": _peak(readings.has_traffic, row, into_ms),
    }


def _peak(values: Array, row: Array, into_ms: Array) -> Array:
    """For each slice. The reading at its end counts if it became valid before that end."""
    peak: Array = np.maximum(
        np.maximum.reduceat(values, row)[::2], (values[row] * (into_ms > 0))[1::2]
    )
    return peak


def sorted_set(*keys: Array) -> Array:
    merged = np.sort(np.concatenate(keys), kind="stable")
    distinct: Array = merged[changes(merged)]
    return distinct


def _latest(marks: Array, keys: Array) -> Array:
    """For each of many sorted keys, the last of a few sorted marks that is not after it."""
    passed = np.bincount(np.searchsorted(keys, marks), minlength=len(keys) + 1)
    passed[0] -= 1
    return np.cumsum(passed[:-1])


def _streaks(
    spans: ReadingSpans, readings: Readings, rules: SliceRules
) -> tuple[Array, Array, Array]:
    """Unbroken spans of one state. Those too short or too little read are merged into `WORKING`."""
    is_first = changes(readings.state)
    is_first[spans.rows_before_gaps[:-1] + 1] = True
    firsts = np.flatnonzero(is_first)
    lasts = np.append(firsts[1:], len(is_first)) - 1
    start, state = spans.start[firsts], readings.state[firsts]
    end = spans.start[lasts] + spans.length_ms[lasts]
    length_ms, touches_next = end - start, end[:-1] == start[1:]
    follows = np.append(False, touches_next & (state[:-1] != BLANK))
    is_followed = np.append(touches_next & (state[1:] != BLANK), False)

    # A reading covers about a second, so a few quiet ones may have fallen between batches.
    power_w, count = readings.power_w, lasts - firsts + 1
    beside_w = np.maximum(
        power_w[firsts - 1] * follows, power_w.take(lasts + 1, mode="clip") * is_followed
    )
    last_w = power_w[lasts]
    is_proven = (
        (count >= rules.quiet_readings)
        | ((last_w > 0) & (last_w <= FALLEN_POWER_SHARE * beside_w))
        | ((count >= SLOW_READINGS) & (length_ms >= SLOW_STREAK_MS))
        | ~(follows | is_followed)
    )
    is_quiet = np.where(length_ms >= rules.quiet_streak_ms, is_proven, ~(follows & is_followed))
    state[(state == QUIET) & ~is_quiet] = WORKING
    state[(state == NO_TRAFFIC) & (length_ms < rules.no_traffic_streak_ms)] = WORKING
    for waiting, otherwise in ((SPINNING, COOL), (COOL, WORKING)):
        state[(state == waiting) & (end - start < rules.hung_streak_ms)] = otherwise
        firsts, lasts = unbroken(start, end, state)
        start, end, state = start[firsts], end[lasts], state[firsts]
    return start, end, state


def unbroken(start: Array, end: Array, *alike: Array) -> tuple[Array, Array]:
    """The first and last row of each group of spans that touch and are equal in `alike`."""
    is_first = changes(*alike)
    is_first[1:] |= start[1:] != end[:-1]
    firsts = np.flatnonzero(is_first)
    return firsts, firsts + np.diff(firsts, append=len(start)) - 1


def _between(rate: Array, spans: ReadingSpans, row: Array, into_ms: Array) -> Array:
    """The rate times milliseconds from each cut to the next. A cut lies `into_ms` into its row."""
    whole_rows = np.add.reduceat(rate * spans.length_ms, row)[:-1] * (row[1:] != row[:-1])
    totals: Array = whole_rows + np.diff(rate[row] * into_ms)
    return totals


def _judge(
    start: Array, end: Array, segment: Array, state: Array, busy: Array, rules: SliceRules
) -> tuple[Array, Array]:
    """Each interval's signal and 5-minute mean. A mean does not cross a run's edge."""
    length_ms = end - start
    starts_cell, starts_quarter = (changes(start // (n * MINUTE_MS)) for n in (5, 15))
    starts_segment = changes(segment)
    shortfall = (busy - length_ms * rules.stalled_util_bp) * (state > QUIET)
    # A run's edge leaves a short, noisy stub of a window. So an interval is low if the mean of
    # either the whole window or its own side of the edge is low.
    is_low = _totals(shortfall, starts_quarter) < 0
    is_low |= _totals(shortfall, starts_quarter | starts_segment) < 0
    observed_ms = np.maximum(_totals(length_ms * (state != BLANK), starts_cell), 1)
    mean_5min_bp = _totals(busy, starts_cell | starts_segment) // observed_ms
    return state + (is_low & (state == WORKING)), mean_5min_bp


def _totals(values: Array, is_first: Array) -> Array:
    """For each row, the sum over its group."""
    group = np.cumsum(is_first)
    totals = np.zeros(len(values) + 1, np.int64)
    np.add.at(totals, group, values)
    return totals.take(group)
