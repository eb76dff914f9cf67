"""Turns samples into one reading per series and moment, each with the span that it is valid for.

A series is a GPU or a MIG slice. Its number and a millisecond are packed into one integer, the key,
so that many series are handled as one sorted array. An edge is the start or end of a run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
# Room for the day before, the day itself, the day after, and a spare day between two series.
KEYS_PER_SERIES = 4 * DAY_MS

VALID_INTERVALS = 3
# Hourly sampling, with some jitter, is the slowest that counts as a series.
MAX_VALID_MS = 65 * MINUTE_MS
# An isolated reading covers only the second that NVML averaged it over.
LONE_INTERVAL_MS = 1000
NEIGHBOUR_GAPS = 4
# Trackers that start together read a GPU in bursts, whose gap recurs among this many on each side.
TRACKER_NEIGHBOUR_GAPS = 32
TRACKER_RECURRENCES = 3
MAX_TRACKER_INTERVAL_MS = 6 * MINUTE_MS
# Real RTX A6000s wait in a collective at up to 1.65 times their near-idle limit.
COOL_POWER_RATIO = 1.75

FORMATS_BEST_FIRST = ("agent", "dcgm", "nvidia_smi", "samples")
BLANK, QUIET, NO_TRAFFIC, SPINNING, COOL, WORKING = map(np.int8, range(6))

_DCGM = FORMATS_BEST_FIRST.index("dcgm")
_TRACKER = len(FORMATS_BEST_FIRST)
_RANKS = _TRACKER + 1
_NO_GAP = MAX_VALID_MS + 1


class Track(NamedTuple):
    """Consecutive samples of one series in one format."""

    series: int
    first_us: int
    rank: int
    near_idle_w: float
    rows: slice
    columns: Sequence[Array]
    """`ts` in µs, `util_pct`, `mem_used_mib`, `power_w`, `mem_bandwidth_pct`. Unknown is NaN."""


@dataclass(frozen=True)
class Readings:
    key: Array
    util_bp: Array
    memory_mib: Array
    power_w: Array
    """In whole watts, and 0 where unknown."""
    has_traffic: Array
    state: Array
    rank: Array

    def __getitem__(self, rows: Array) -> "Readings":
        return Readings(*(column[rows] for column in vars(self).values()))


class ReadingSpans(NamedTuple):
    start: Array
    length_ms: Array
    starts_after_edges: Array
    """Starts of the readings that came too long after an edge to be extended back to it."""
    rows_before_gaps: Array
    tails: Array
    """Alternating starts and ends of tails, in which a reading is valid but the next is overdue."""


def rank_of(sample_format: str | None) -> int:
    """Lower is better, where two formats cover one GPU."""
    known = FORMATS_BEST_FIRST
    return known.index(sample_format) if sample_format in known else len(known)


def readings_of(
    tracks: Sequence[Track],
    origin_ms: int,
    idle_util_bp: int,
    hung_util_bp: int,
    hung_bandwidth_pct: float,
) -> Readings:
    """Sorted by key. Keys count from `origin_ms`."""
    series, _, ranks, near_idle_w, spans, tables = zip(*tracks, strict=True)
    lengths = np.array([rows.stop - rows.start for rows in spans])
    key, util, memory, power_w, bandwidth = (
        np.concatenate(list(map(getitem, columns, spans))) for columns in zip(*tables, strict=True)
    )
    key //= 1000
    key += np.repeat(np.array(series) * KEYS_PER_SERIES - origin_ms, lengths)
    is_read = ~np.isnan(util)
    util *= 100
    util_bp = np.fmax(np.rint(util, out=util), 0, out=util).astype(np.int32)
    limit_w = np.repeat(np.array(near_idle_w, np.float32), lengths)
    has_traffic, lacks_traffic = bandwidth >= hung_bandwidth_pct, bandwidth < hung_bandwidth_pct
    # Arithmetic on flags is several times faster than `np.where`.
    by_power = (power_w <= limit_w).view(np.int8) + (power_w <= limit_w * COOL_POWER_RATIO)
    waiting = np.maximum(lacks_traffic * (WORKING - NO_TRAFFIC), by_power * ~has_traffic)
    waiting *= util_bp >= hung_util_bp
    state = (QUIET + (util_bp >= idle_util_bp) * (WORKING - QUIET - waiting)) * is_read
    readings = Readings(
        key,
        util_bp,
        np.fmax(memory, 0, out=memory).astype(np.int32),
        np.fmax(power_w, 0, out=power_w).astype(np.int16),
        has_traffic,
        state,
        np.repeat(np.array(ranks, np.int8), lengths),
    )
    if not (key[1:] > key[:-1]).all():
        readings = _one_per_key(readings)
    if len(set(ranks)) > 1 or (ranks[0] == _DCGM and not is_read.all()):
        readings = _from_best_source(readings)
    return readings


def _tiers(readings: Readings) -> Array:
    """Lower is better. A reading with no utilisation ranks below every reading that has one."""
    tiers: Array = readings.rank + (readings.state == BLANK) * np.int8(_RANKS)
    return tiers


def _one_per_key(readings: Readings) -> Readings:
    """The best format wins, then the busiest reading. So a GPU reads as its busiest MIG slice."""
    order = np.argsort(readings.key, kind="stable")
    demerit = (
        (_tiers(readings).astype(np.int64) << 57)
        - (readings.util_bp.astype(np.int64) << 42)
        + (readings.state.astype(np.int64) << 39)
        + (readings.memory_mib.astype(np.int64) << 15)
        + (readings.power_w.astype(np.int64) << 1)
        + readings.has_traffic
    )[order]
    firsts = np.flatnonzero(changes(readings.key[order]))
    least = np.repeat(np.minimum.reduceat(demerit, firsts), np.diff(firsts, append=len(order)))
    best = order[demerit == least]
    return readings[best[changes(readings.key[best])]]


def _from_best_source(readings: Readings) -> Readings:
    """Keeps a reading from a worse source only where no better one is valid."""
    tiers = _tiers(readings)
    best_tier, *lesser_tiers = np.flatnonzero(np.bincount(tiers))
    is_kept = tiers == best_tier
    for tier in lesser_tiers:
        kept, rows = np.flatnonzero(is_kept), np.flatnonzero(tiers == tier)
        keys = readings.key[kept]
        before = np.cumsum(is_kept)[rows] - 1
        is_covered = before >= 0
        # Keep a blank among its own format's readings, except for DCGM, whose other metrics arrive
        # as separate rows that only look blank.
        if tier % _RANKS != _DCGM:
            is_covered &= readings.rank[kept[before]] != tier % _RANKS
        uncertain = np.flatnonzero(is_covered & _may_expire(_gaps(keys))[before])
        previous = before[uncertain]
        valid_until = keys[previous] + _max_valid_ms(
            _usual_interval(keys, readings.rank[kept], previous)
        )
        is_covered[uncertain] = readings.key[rows[uncertain]] < valid_until
        is_kept[rows[~is_covered]] = True
    return readings[np.flatnonzero(is_kept)]


def spans_of(keys: Array, ranks: Array, edge_keys: Array) -> ReadingSpans:
    """A reading is valid until the next, up to a limit.

    The first reading after an edge is extended back to that edge.
    """
    gaps = _gaps(keys)
    may_expire = _may_expire(gaps)
    rows = np.searchsorted(keys, edge_keys)
    is_last_edge = np.diff(rows, append=len(keys)) > 0
    rows, back_ms = rows[is_last_edge], keys[rows[is_last_edge]] - edge_keys[is_last_edge]
    # A reading extends back no further than it may extend forward. Only long gaps need checking.
    far = np.flatnonzero(may_expire[rows] | (back_ms > gaps[rows]))
    back_ms[far] *= back_ms[far] <= _max_valid_ms(_usual_interval(keys, ranks, rows[far]))
    start, length_ms = keys.copy(), gaps
    start[rows] -= back_ms
    length_ms[rows] += back_ms
    length_ms[rows - 1] -= back_ms  # index -1 is the last row, whose gap is long enough
    starts_after_edges = start[rows[back_ms == 0]]

    rows = np.flatnonzero(may_expire)
    interval = _usual_interval(keys, ranks, rows)
    valid_ms = keys[rows] + _max_valid_ms(interval) - start[rows]
    expires = valid_ms < length_ms[rows]
    rows, interval = rows[expires], interval[expires]
    length_ms[rows] = valid_ms[expires]
    last = keys[rows]
    next_edge = np.append(edge_keys, keys[-1] + DAY_MS)[np.searchsorted(edge_keys, last)]
    # Bills stop on the hour, and a tail must not spill seconds into an unbilled one.
    tails = np.minimum(last + np.minimum(interval, -last % HOUR_MS), next_edge)
    ends = start[rows] + length_ms[rows]
    tails = np.column_stack([tails, ends]).ravel()
    return ReadingSpans(start, length_ms, starts_after_edges, rows, tails)


def changes(*columns: Array) -> Array:
    """Whether each row is the first, or differs from the one before in any of the columns."""
    is_first = np.empty(len(columns[0]), bool)
    is_first[:1] = True
    np.not_equal(columns[0][1:], columns[0][:-1], out=is_first[1:])
    for column in columns[1:]:
        is_first[1:] |= column[1:] != column[:-1]
    return is_first


def _gaps(keys: Array) -> Array:
    gaps = np.empty_like(keys)
    np.subtract(keys[1:], keys[:-1], out=gaps[:-1])
    gaps[-1] = KEYS_PER_SERIES
    return gaps


def _may_expire(gaps: Array) -> Array:
    """Marks gaps over three times a shorter one. Only in those can a reading expire."""
    may_expire: Array = gaps > _max_valid_ms(gaps.min())
    if np.count_nonzero(may_expire) > len(gaps) // 100:
        # Intervals vary, so compare with the shortest gap nearby. That leaves fewer medians to
        # take.
        padded = np.pad(np.minimum(gaps, _NO_GAP).astype(np.int32), NEIGHBOUR_GAPS, "edge")
        nearby = (padded[at : at + len(gaps)] for at in range(2 * NEIGHBOUR_GAPS + 1))
        may_expire = gaps > _max_valid_ms(reduce(np.minimum, nearby))
    return may_expire


def _usual_interval(keys: Array, ranks: Array, rows: Array) -> Array:
    """The lower median of the gaps around each of these rows, or a tracker's gap between bursts.

    It is local, so that a logger whose interval changes is not taken for one that drops out.
    """
    gaps = _gaps_around(keys, rows, NEIGHBOUR_GAPS)
    middle = (np.count_nonzero(gaps, axis=1) - 1) // 2
    median = np.sort(np.where(gaps, gaps, _NO_GAP))[np.arange(len(rows)), middle]
    usual = np.where(median == _NO_GAP, LONE_INTERVAL_MS, median)
    tracked = np.flatnonzero(ranks[rows] == _TRACKER)
    gaps = _gaps_around(keys, rows[tracked], TRACKER_NEIGHBOUR_GAPS)
    recurring = np.sort(gaps * (gaps <= MAX_TRACKER_INTERVAL_MS))[:, -TRACKER_RECURRENCES]
    usual[tracked] = np.maximum(usual[tracked], recurring)
    return usual


def _gaps_around(keys: Array, rows: Array, reach: int) -> Array:
    """0 for a gap beyond the day's margin. That also leaves out other series."""
    around = keys.take(rows[:, None] + np.arange(-reach, reach + 2), mode="clip")
    is_near = np.abs(around - keys[rows, None]) <= MAX_VALID_MS
    gaps: Array = np.diff(around) * (is_near[:, :-1] & is_near[:, 1:])
    return gaps


def _max_valid_ms(interval_ms: Array) -> Array:
    longest_ms: Array = np.minimum(interval_ms * VALID_INTERVALS, MAX_VALID_MS)
    return longest_ms
