"""Works out which GPUs a tracked run used. A tracker reads every GPU that it can see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from math import hypot
from statistics import fmean

GpuKey = tuple[str, int]
"""The tracker's name for the node, empty if it has one only, and the GPU's number there."""

_BUSY_UTIL_PCT = 5
# Less than a CUDA context, or than this share of the peak, is noise.
_LEAST_RISE_MIB = 200
_LEAST_RISE_SHARE = 0.05
_SAME_SHAPE_COSINE = 0.8
_EMPTY_SHARE = 0.25
_MAX_ABSENT_SHARE = 0.2
_TWIN_MEMORY_SHARE = 0.05
_TWIN_UTIL_PCT = 5


@dataclass
class GpuSeries:
    readings: dict[datetime, dict[str, float]] = field(default_factory=dict)
    """By the columns of the samples table."""
    is_touched: bool = False
    """The tracker saw the run's own process on it."""

    def values(self, column: str) -> dict[datetime, float]:
        return {ts: row[column] for ts, row in sorted(self.readings.items()) if column in row}


class _Shape:
    def __init__(self, series: GpuSeries) -> None:
        self.memory_mib = series.values("mem_used_mib")
        self.peak_mib = max(self.memory_mib.values(), default=0.0)
        self.util_pct = fmean(series.values("util_pct").values() or [0])

    @cached_property
    def rise(self) -> int | None:
        """The number of the reading at which its memory first rose."""
        least_mib = max(_LEAST_RISE_MIB, _LEAST_RISE_SHARE * self.peak_mib)
        lowest_mib = self.peak_mib
        for number, mib in enumerate(self.memory_mib.values()):
            lowest_mib = min(lowest_mib, mib)
            if mib - lowest_mib >= least_mib:
                return number
        return None

    def likelihood(self) -> tuple[float, ...]:
        """Higher for the GPU that is more likely the run's, where no process was seen."""
        if self.rise is not None:
            began_empty = next(iter(self.memory_mib.values())) <= self.peak_mib / 2
            return (2, began_empty, -self.rise, self.util_pct)
        if self.util_pct >= _BUSY_UTIL_PCT:
            return (1, self.util_pct)
        return (0, -self.peak_mib)  # it used none, and must not take one that somebody else fills

    def moves_with(self, own: "_Shape") -> bool:
        if self.rise is None or own.rise is None:
            return False
        pairs = [
            (own.memory_mib[ts], mib) for ts, mib in self.memory_mib.items() if ts in own.memory_mib
        ]
        while_full = [mib for own_mib, mib in pairs if own_mib >= own.peak_mib / 2]
        absent = sum(mib < _EMPTY_SHARE * self.peak_mib for mib in while_full)
        if not while_full or absent > max(1, _MAX_ABSENT_SHARE * len(while_full)):
            return False
        if abs(self.rise - own.rise) <= 1:
            return True
        own_steps = [after[0] - before[0] for before, after in pairwise(pairs)]
        steps = [after[1] - before[1] for before, after in pairwise(pairs)]
        agreement = sum(a * b for a, b in zip(own_steps, steps, strict=True))
        return agreement > _SAME_SHAPE_COSINE * hypot(*own_steps) * hypot(*steps)

    def is_twin_of(self, own: "_Shape") -> bool:
        """Ranks of one job that were loaded before the first reading look alike."""
        return (
            self.rise is None
            and own.rise is None
            and own.util_pct >= _BUSY_UTIL_PCT
            and abs(self.util_pct - own.util_pct) <= _TWIN_UTIL_PCT
            and abs(self.peak_mib - own.peak_mib) < _TWIN_MEMORY_SHARE * own.peak_mib
        )


def held_gpus(gpus: Mapping[GpuKey, GpuSeries], allocated: int | None = None) -> list[GpuKey]:
    """Those that its process touched, and those whose memory rises and falls with them.

    Where a scheduler is known to have `allocated` it a number on each node, it holds that many.
    """
    held = []
    for node in {node for node, _ in gpus}:
        shapes = {key: _Shape(gpus[key]) for key in sorted(gpus) if key[0] == node}
        ranked = sorted(shapes, key=lambda key: shapes[key].likelihood(), reverse=True)
        touched = [key for key in ranked if gpus[key].is_touched]
        anchors = touched or ranked[:1]
        companions = [
            key
            for key in ranked
            for shape in [shapes[key]]
            if key not in anchors
            and (
                any(shape.moves_with(shapes[anchor]) for anchor in anchors)
                or (not touched and shape.is_twin_of(shapes[anchors[0]]))
            )
        ]
        used = [*anchors, *companions]
        # It must not take a GPU that somebody else fills, so the emptiest make up the number.
        spare = sorted(shapes.keys() - set(used), key=lambda key: (shapes[key].peak_mib, key))
        held += [*used, *spare][: allocated or len(used)]
    return sorted(held)
