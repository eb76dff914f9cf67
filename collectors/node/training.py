"""Gathers what is seen of one training, and works out what it shows."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuledger.collectors.node import trainer_settings
from gpuledger.collectors.node.log_clock import Stamp
from gpuledger.collectors.node.log_ending import Ending
from gpuledger.collectors.node.log_patterns import (
    EPOCH,
    GENERIC,
    LOG_CALLS,
    PLAIN_BAR,
    TRAINING_BAR,
)
from gpuledger.collectors.node.step_counter import Counter, Point

EVENTS = ("step", "save", "resume", "diverged")
MAX_SAVES = 100
_MAX_COUNTERS = 32
_NAN_READINGS_OF_A_DIVERGENCE = 3
# A shorter bar with no label is more likely loading or evaluating than training.
_LEAST_PLAIN_BAR_MS = 60_000
# A bar that jumps this many times faster than it then moves was set to a checkpoint's step.
_JUMP_SPEED = 5


class Mark(NamedTuple):
    """A place in a training. Which counter is the true one is only known at its end."""

    named: dict[str, int]
    """The step and the epoch that the line itself gives."""
    stamp: Stamp | None
    points: dict[Counter, Point]


@dataclass
class Setup:
    """What a trainer says before its first step."""

    settings: dict[str, str] = field(default_factory=dict)
    program: str | None = None
    has_started: bool = False
    said_afresh: bool = False
    resume: dict[str, int] | None = None
    load: dict[str, int] | None = None
    spans_ms: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The first and last time, by each clock."""

    def see_time(self, stamp: Stamp) -> None:
        first_ms, last_ms = self.spans_ms.get(stamp.clock, (stamp.at_ms, stamp.at_ms))
        self.spans_ms[stamp.clock] = (min(first_ms, stamp.at_ms), max(last_ms, stamp.at_ms))

    def take_late(self, late: Setup) -> None:
        """Takes start-up lines that were buffered, and so came after the first step."""
        self.settings = {**late.settings, **self.settings}
        self.program = self.program or late.program
        self.said_afresh |= late.said_afresh
        self.resume = self.resume or (late.resume if late.resume is not None else self.resume)
        for clock, span_ms in late.spans_ms.items():
            for at_ms in span_ms:
                self.see_time(Stamp(clock, at_ms))


class Training:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.counters: dict[Hashable, Counter] = {}
        self.epoch_marks = 0
        self.has_steps = False
        self.stopwatch_zero: Stamp | None = None
        """What to add to the stopwatch, if a timestamp came while it ran."""
        self.has_failed_save = False
        self._saves: list[Mark] = []
        self._save_count = 0
        self._has_moved_since_save = True
        self._is_save_confirmed = self._confirms_saves = False
        self._first_nan: Mark | None = None
        self._nan_readings = 0

    def counter(self, key: Hashable, new: Counter) -> Counter:
        if key not in self.counters and len(self.counters) >= _MAX_COUNTERS:
            del self.counters[min(self.counters, key=lambda each: self.counters[each].last.number)]
        return self.counters.setdefault(key, new)

    def advance(self, counter: Counter, step: int, stamp: Stamp | None) -> None:
        is_new_step = not counter.points or step != counter.last.step
        if counter.unit == "epoch" and is_new_step:
            self.epoch_marks += 1
        elif counter.points and counter.epoch_marks != self.epoch_marks:
            # A bar may be drawn just before the first epoch is named.
            counter.spans_epochs |= bool(counter.epoch_marks) or counter.last.number > 2
        counter.epoch_marks = self.epoch_marks
        counter.add(step, stamp)
        if counter.rank != PLAIN_BAR or counter.duration_ms >= _LEAST_PLAIN_BAR_MS:
            if not self.has_steps:  # what was saved before the first step is no checkpoint
                self._saves = [save for save in self._saves if save.named.get("step")]
                self._save_count = len(self._saves)
            self.has_steps = self._has_moved_since_save = True
            self.has_failed_save = False

    def mark(self, named: dict[str, int], stamp: Stamp | None) -> Mark:
        return Mark(named, stamp, {each: each.last for each in self.counters.values()})

    def see_save(self, save: Mark, is_confirmed: bool) -> None:
        """Several lines in a row, from several ranks or about several files, are one save."""
        if self.has_failed_save:
            return
        before = self._saves[-1].named if self._saves else {}
        shared = save.named.keys() & before.keys()
        if shared:
            is_same = all(save.named[unit] == before[unit] for unit in shared)
        else:
            is_same = not self._has_moved_since_save or (
                is_confirmed and not self._is_save_confirmed
            )
        if self._saves and is_same:
            self._saves[-1] = self._saves[-1]._replace(named={**save.named, **before})
            self._is_save_confirmed |= is_confirmed
        else:
            self._saves.append(save)
            self._save_count += 1
            self._is_save_confirmed, self._has_moved_since_save = is_confirmed, False
            if len(self._saves) > MAX_SAVES:
                self._saves[: MAX_SAVES // 2] = self._saves[: MAX_SAVES // 2 : 2]
        self._confirms_saves |= is_confirmed

    def see_reload(self, named: dict[str, int]) -> None:
        if named and self.has_steps and not self._saves:
            self.see_save(Mark(named, None, {}), is_confirmed=True)

    def see_failed_save(self, is_stated: bool) -> None:
        """Unless `is_stated`, it is only a traceback through a function that saves something."""
        is_open = not self._has_moved_since_save and (is_stated or not self._is_save_confirmed)
        if self._saves and is_open and not self.has_failed_save:
            self._saves.pop()
            self._save_count -= 1
        self.has_failed_save |= is_open or self._has_moved_since_save

    def see_loss(self, loss: float, stamp: Stamp | None) -> None:
        if loss != loss:
            self._first_nan = self._first_nan or self.mark({}, stamp)
            self._nan_readings += 1
        elif loss >= 0 or loss % 1:  # pipeline stages with no loss print a negative whole number
            self._first_nan, self._nan_readings = None, 0

    def main_counter(self) -> Counter | None:
        ranked = [
            ((rank, -each.duration_ms if each.is_bar else 0, -each.last.number), each)
            for each in self.counters.values()
            if each.points and (rank := self._rank(each)) is not None
        ]
        return min(ranked, key=lambda pair: pair[0])[1] if ranked else None

    def _rank(self, counter: Counter) -> int | None:
        if counter.starts_over:
            return None
        if counter.unit == "epoch":
            return EPOCH
        if counter.is_bar and counter.total == trainer_settings.total(self.setup.settings, "step"):
            return TRAINING_BAR
        if counter.rank == PLAIN_BAR and counter.duration_ms < _LEAST_PLAIN_BAR_MS:
            return None
        if self.epoch_marks and counter.rank in (GENERIC, TRAINING_BAR):
            saves_by_epoch = self._saves and self._saves[-1].named.keys() == {"epoch"}
            if saves_by_epoch or (counter.total and not counter.spans_epochs):
                return PLAIN_BAR if self._epoch_total() != 1 else counter.rank
        return counter.rank

    def _epoch_total(self) -> int | None:
        totals = [each.total for each in self.counters.values() if each.unit == "epoch"]
        return next(filter(None, totals), trainer_settings.total(self.setup.settings, "epoch"))

    def facts(self, ending: Ending | None) -> dict[str, Any]:
        """A row of `trainings`, with times in ms, and the step, time and pause of its `events`."""
        counters = self._agreeing_counters()
        main = counters[0] if counters else None
        unit = main.unit if main else "step"
        is_counted = bool(main and main.rank != LOG_CALLS)
        settings = self.setup.settings if is_counted or not main else {}
        points = main.thinned() if main else []
        is_resumed, resumed_from = self._origin(main)
        if is_resumed and len(points) > 1 and not points[0].step:
            del points[0]
        clock, shift_ms = self._clock(main)

        def place(mark: Mark) -> tuple[int | None, int | None]:
            step = mark.named.get(unit)
            if step is None or (points and step > 2 * points[-1].step + 1000):
                seen = (mark.points[each].step for each in counters if each in mark.points)
                step = max(seen, default=None)
            if mark.stamp and mark.stamp.clock == clock:
                return step, mark.stamp.at_ms
            own = mark.points.get(main) if main else None
            return step, _plus(own.at_ms if own else None, shift_ms)

        # A trainer that confirms its saves was killed in this one.
        is_torn = self._confirms_saves and not (
            self._is_save_confirmed or self._has_moved_since_save or self.has_failed_save
        )
        is_torn &= bool(ending and ending.kind != "finished")
        saves = [place(save) for save in (self._saves[:-1] if is_torn else self._saves)]
        steps = [point.step for point in points] + [step for step, _ in saves if step is not None]
        last_step = max(steps, default=None)
        totals = [each.total for each in counters] + [trainer_settings.total(settings, unit)]
        total = next((each for each in totals if each and each >= (last_step or 0)), None)
        events: list[tuple[str, int | None, int | None, int | None]] = [
            ("step", each.step, _plus(each.at_ms, shift_ms), each.pause_ms) for each in points
        ]
        events += [("save", *save, None) for save in saves]
        if is_resumed:
            events.append(("resume", resumed_from, events[0][2] if points else None, None))
        diverged_step = None
        if self._first_nan and self._nan_readings >= _NAN_READINGS_OF_A_DIVERGENCE:
            diverged_step, at_ms = place(self._first_nan)
            events.append(("diverged", diverged_step, at_ms, None))
        times_ms = [event[2] for event in events if event[2] is not None]
        times_ms += self.setup.spans_ms.get(clock or "", ())
        return {
            "program": self.setup.program,
            "unit": unit if steps else None,
            "first_step": points[0].step if points else None,
            "last_step": last_step,
            "total_steps": total,
            "has_reached_total": self._has_reached(total, last_step, main, ending),
            "is_resumed": is_resumed,
            "resumed_from_step": resumed_from,
            "save_count": self._save_count - is_torn,
            "last_save_step": saves[-1][0] if saves else None,
            "has_failed_save": self.has_failed_save or is_torn,
            "save_interval_steps": trainer_settings.save_interval(settings, unit, total),
            "is_saving_off": trainer_settings.is_saving_off(self.setup.settings),
            "diverged_step": diverged_step,
            "tokens_per_step": trainer_settings.tokens_per_step(settings)
            if unit == "step"
            else None,
            "ending": ending.kind if ending else None,
            "ending_line": ending.line_number if ending else None,
            "is_ending_final": ending.is_final if ending else None,
            "clock": clock if times_ms else None,
            "first_ms": min(times_ms, default=None),
            "last_ms": max(times_ms, default=None),
            "events": {kind: [each[1:] for each in events if each[0] == kind] for kind in EVENTS},
        }

    def _agreeing_counters(self) -> list[Counter]:
        """The main counter and those that count the same steps, the most telling first."""
        main = self.main_counter()
        if main is None:
            return []
        agreeing = [
            each
            for each in self.counters.values()
            if each is main
            or (
                each.unit == main.unit == "step"
                and not each.starts_over
                and each.rank != LOG_CALLS
                and (each.spans_epochs or not self.epoch_marks or not each.total)
                and each.last.step > 0
                and abs(each.last.step - main.last.step) <= max(main.stride, each.stride)
            )
        ]
        return sorted(
            agreeing,
            key=lambda each: (not each.clock, each.clock == "elapsed", -each.last.step, each.rank),
        )

    def _clock(self, main: Counter | None) -> tuple[str | None, int]:
        """The clock that its events are timed by, and what to add to the counter's times."""
        if main and main.clock == "elapsed" and self.stopwatch_zero:
            return self.stopwatch_zero
        if main and main.clock:
            return main.clock, 0
        clocks = [save.stamp.clock for save in self._saves if save.stamp]
        clocks += [each for each in ("utc", "local", "no_year") if each in self.setup.spans_ms]
        return next(iter(clocks), None), 0

    def _origin(self, main: Counter | None) -> tuple[bool | None, int | None]:
        """Whether it resumed, and from which step. Its steps count for more than its words."""
        setup = self.setup
        claim = setup.load if setup.resume is None else {**(setup.load or {}), **setup.resume}
        named = (claim or {}).get(main.unit if main else "step")
        opening = [point for point in main.opening if point.step or not main.is_bar] if main else []
        if not main or not opening or main.rank == LOG_CALLS:
            if setup.resume is not None and named != 0 and not setup.said_afresh:
                return True, named
            return (False if setup.said_afresh else None), None
        first = opening[0].step
        stride = 1 if main.unit == "epoch" else opening[-1].step - opening[-2:][0].step
        if main.is_bar and main.unit == "step" and (jumped_from := _jumped_from(main, opening[0])):
            return True, named if named and named <= first else jumped_from
        # With a single step there is no stride to judge the gap by, so a stated resume stands.
        reach = max(10 * stride, (named or 0) // 10) if stride or setup.resume is None else first
        if named and first > 1 and named - 1 <= first <= named + reach:
            # Many name the epoch that they begin. Only with a step may it be half done.
            is_next_epoch = main.unit == "epoch" and "step" not in (claim or {})
            return True, min(named, first - 1) if is_next_epoch else named
        if first <= max(stride, 1) or (main.is_bar and not main.opening[0].step):
            may_build_on = (claim or setup.resume is not None) and not setup.said_afresh
            is_unsure = may_build_on or trainer_settings.starts_from_a_checkpoint(setup.settings)
            return (None if is_unsure else False), None
        if setup.said_afresh:
            return False, None
        if setup.resume is not None:
            return True, first - 1 if stride == 1 else None
        if claim is not None and main.unit == "epoch" and len(opening) > 1 and main.stride == 1:
            return True, first - 1
        return None, None

    def _has_reached(
        self, total: int | None, last: int | None, main: Counter | None, ending: Ending | None
    ) -> bool | None:
        if total is None or last is None or main is None:
            return None
        if main.unit == "step":
            return last >= total - (not main.is_bar)  # many loops count from 0
        # An epoch's number is shown when it begins, so a failure may have cut the last one short.
        is_last = last >= total - (main.opening[0].step == 0)
        if is_last and not (ending and ending.kind == "finished"):
            return None
        return is_last


def _plus(at_ms: int | None, shift_ms: int) -> int | None:
    return None if at_ms is None else at_ms + shift_ms


def _jumped_from(bar: Counter, first: Point) -> int | None:
    """The step that a bar was set to, which is all that shows a resume in many logs."""
    zero, last = bar.opening[0], bar.last
    if zero.step or first.at_ms is None or zero.at_ms is None or last.at_ms is None:
        return None
    if last.step - first.step < 3 or first.step < 2 * _JUMP_SPEED:
        return None
    needed_ms = first.step * (last.at_ms - first.at_ms) / (last.step - first.step)
    if (first.at_ms - zero.at_ms + 1000) * _JUMP_SPEED > needed_ms:
        return None
    return first.step if first.at_ms == zero.at_ms and first.step % 10 == 0 else first.step - 1
