"""One count of steps or epochs, thinned as it grows."""

from __future__ import annotations

import operator
from typing import NamedTuple

from gpuledger.collectors.node.log_clock import Stamp

MAX_POINTS = 200
_LONGEST_PAUSES_KEPT = 25


class Point(NamedTuple):
    step: int
    at_ms: int | None
    pause_ms: int | None
    """The longest wait for a step since the point before."""
    number: int


class Counter:
    def __init__(self, unit: str, rank: int, is_bar: bool = False) -> None:
        self.unit, self.rank, self.is_bar = unit, rank, is_bar
        self.total: int | None = None
        self.clock: str | None = None
        self.points: list[Point] = []
        self.opening: list[Point] = []
        """Its first three different steps."""
        self.starts_over = False
        """It counts within an epoch, or is an evaluation's."""
        self.spans_epochs = False
        self.epoch_marks = 0
        """How often its training had begun an epoch when it last advanced."""

    @property
    def last(self) -> Point:
        return self.points[-1]

    @property
    def stride(self) -> int:
        """The steps between its first lines, leaving out the extra line that many give step 1."""
        steps = [point.step for point in self.opening]
        return max(map(operator.sub, steps[1:], steps), default=1)

    @property
    def duration_ms(self) -> int:
        return (self.last.at_ms or 0) - (self.points[0].at_ms or self.last.at_ms or 0)

    def add(self, step: int, stamp: Stamp | None) -> None:
        self.clock = self.clock or (stamp.clock if stamp else None)
        at_ms = stamp.at_ms if stamp and stamp.clock == self.clock else None
        before = self.last if self.points else Point(-1, None, None, 0)
        if at_ms is None and self.clock == "elapsed":
            at_ms = before.at_ms  # an epoch's heading, between two bars
        pause_ms = None if at_ms is None or before.at_ms is None else max(0, at_ms - before.at_ms)
        self.points.append(Point(step, at_ms, pause_ms, before.number + 1))
        if len(self.opening) < 3 and step != before.step:
            self.opening.append(self.last)
        if len(self.points) >= 2 * MAX_POINTS:
            self.points = self.thinned()

    def thinned(self) -> list[Point]:
        """Evenly spaced points, and both ends of the longest pauses."""
        points = self.points
        if len(points) <= MAX_POINTS:
            return list(points)
        # Only a pause whose two ends are still neighbours can be kept exactly.
        pauses = [
            (point.pause_ms or 0, index)
            for index, point in enumerate(points)
            if index and point.number == points[index - 1].number + 1
        ]
        ends = [index for _, index in sorted(pauses)[-_LONGEST_PAUSES_KEPT:]]
        wanted = {0, 1, len(points) - 1, *ends, *(index - 1 for index in ends)}
        spacing = self.last.number // (MAX_POINTS - len(wanted) - 1) + 1
        kept, stretch, pause_ms = [], -1, None
        for index, point in enumerate(points):
            if point.pause_ms is not None:
                pause_ms = max(pause_ms or 0, point.pause_ms)
            if index in wanted or point.number // spacing != stretch:
                kept.append(point._replace(pause_ms=pause_ms))
                stretch, pause_ms = point.number // spacing, None
        return kept
