"""Follows a log and a tracker's metrics, and tells apart the trainings in them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpuledger.collectors.node import log_patterns, trainer_settings
from gpuledger.collectors.node.log_clock import Stamp, Stopwatch, Timestamps
from gpuledger.collectors.node.log_ending import Ending, EndingWatch
from gpuledger.collectors.node.log_lines import LineSplitter, matcher_with
from gpuledger.collectors.node.log_matches import (
    MAX_STEP,
    NOT_TRAINING,
    ROUTINE,
    count_of,
    groups_of,
    is_denied,
    is_training,
    named_in,
    within_limit,
)
from gpuledger.collectors.node.log_patterns import PLAIN_BAR, TRAINING_BAR, Pattern
from gpuledger.collectors.node.step_counter import Counter
from gpuledger.collectors.node.training import Setup, Training

_MAX_TRAININGS = 100
# A rank that lags prints an earlier step at once. A restart takes longer than this.
_LEAST_RESTART_MS = 20_000

_KUBERNETES_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d) ")
_SUMMARY_LOSS = re.compile(log_patterns.SUMMARY_LOSS, re.IGNORECASE)
_TRAINING_LABEL = re.compile(log_patterns.TRAINING_LABEL, re.IGNORECASE)
_AFTERMATH = re.compile(log_patterns.AFTERMATH, re.IGNORECASE)


class LogScan:
    def __init__(self, patterns: Sequence[Pattern] = ()) -> None:
        self._matcher = matcher_with(patterns)
        self._streams: dict[int, LineSplitter] = {}
        self._timestamps, self._stopwatch = Timestamps(), Stopwatch()
        self._arrived_at: Stamp | None = None
        self._unpinned: Stamp | None = None
        self._line_count = 0
        self._latest_bar: int | None = None
        self._done: deque[dict[str, Any]] = deque(maxlen=_MAX_TRAININGS - 2)
        self._training, self._watch = Training(Setup()), EndingWatch()
        # Start-up lines after a step: the next training's, or this one's that were buffered.
        self._next: Setup | None = None
        self._ending_before_next: Ending | None = None
        self._given = Setup()

    def feed(self, chunk: bytes, at_ms: int | None = None, stream: int = 0) -> None:
        """`at_ms` is when the chunk was written, if that is known."""
        if stream not in self._streams:
            self._streams[stream] = LineSplitter(self._take_line)
        # A bar ends its line only when it is next drawn, which may be long after.
        self._arrived_at = None if at_ms is None else Stamp("utc", at_ms)
        self._streams[stream].feed(chunk)
        if at_ms is not None and b"\r" in chunk and chunk.rstrip().endswith(b"]"):
            self._streams[stream].feed(b"\n")

    def end_lines(self) -> None:
        for stream in self._streams.values():
            stream.end_line()

    def configure(self, settings: Iterable[tuple[str, object]], program: str | None = None) -> None:
        """Takes what a tracker or a command line says, for every training."""
        self._given.program = program or self._given.program
        for name, value in settings:
            if name in trainer_settings.NAMES and value is not None:
                self._given.settings[name] = str(value)[:200]

    def take_metric(self, unit: str, rank: int, step: int, at_ms: int, loss: float | None) -> None:
        """Takes a step that a tracker recorded."""
        stamp = Stamp("utc", at_ms)
        if 0 <= step < MAX_STEP:
            key = ("tracker", unit, rank)
            self._count(key, Counter(unit, rank), step, None, stamp, may_repeat=unit == "epoch")
            self._training.setup.see_time(stamp)
        if loss is not None:
            self._training.see_loss(loss, stamp)

    def restart(self) -> None:
        """Begins the next training."""
        ending = self._ending_before_next if self._next else None
        ending = ending or self._watch.ending(self._line_count)
        self._done.append(self._facts(self._training, ending))
        self._training, self._watch = Training(self._next or Setup()), EndingWatch()
        self._next = self._ending_before_next = None

    def ending(self) -> Ending | None:
        return self._watch.ending(self._line_count)

    def trainings(self) -> list[dict[str, Any]]:
        """The facts so far. There is always at least one training, which may show nothing."""
        ending, before = self.ending(), self._ending_before_next
        if self._next and self._next.has_started and before and ending and ending[:2] != before[:2]:
            last = [self._facts(self._training, before), self._facts(Training(self._next), ending)]
            return [*self._done, *last]
        if self._next:
            self._training.setup.take_late(self._next)
        return [*self._done, self._facts(self._training, ending)]

    def _facts(self, training: Training, ending: Ending | None) -> dict[str, Any]:
        setup = training.setup
        setup.settings = {**setup.settings, **self._given.settings}
        setup.program = self._given.program or setup.program
        return training.facts(ending)

    def _take_line(self, line: str, number: int) -> bool:
        self._line_count = max(self._line_count + 1, number)
        stamp = self._arrived_at or self._timestamps.find(line)
        if prefix := _KUBERNETES_TIME.match(line):
            line = line[prefix.end() :].strip()
        matches = self._matcher.matches(line)
        found: dict[str, tuple[Pattern, re.Match[str]]] = {}
        for pattern, match in matches:
            if not is_denied(line, pattern, match):
                found.setdefault(pattern.kind, (pattern, match))
        kinds = set(found)
        is_routine = kinds <= ROUTINE
        has_moved = False
        # Numbers in a damaged line, or in the groups of a user's pattern, may be anything.
        with suppress(ValueError, OverflowError):
            has_moved = self._take_progress(line, found, stamp)
        if not is_routine:
            with suppress(ValueError, OverflowError):
                self._take_checkpoint(line, found, stamp)
            kinds.update(["aftermath"] if "error" in kinds and _AFTERMATH.search(line) else [])
            self._watch.see(kinds, self._line_count, stamp)
        stated = [
            setting
            for pattern, match in matches
            if pattern.kind == "setting"
            for setting in match.groupdict().items()
            if setting[1]
        ]
        if has_moved or kinds & {"bar", "loss"}:
            self._training.setup.settings.update(stated)
        else:
            self._take_setup(line, found, stated)
        if stamp:
            (self._next or self._training.setup).see_time(stamp)
            self._unpinned = stamp
        return is_routine

    def _setup(self) -> Setup:
        """The setup that a start-up line belongs to."""
        ending = self._watch.ending(self._line_count)
        if not (self._next or self._training.has_steps or ending):
            return self._training.setup
        self._next = self._next or Setup()
        if not self._next.has_started:
            self._ending_before_next = ending
        return self._next

    def _take_setup(
        self,
        line: str,
        found: Mapping[str, tuple[Pattern, re.Match[str]]],
        stated: list[tuple[str, str]],
    ) -> None:
        lower = line.lower()
        if any(word in lower for word in trainer_settings.WORDS):
            stated = [*trainer_settings.settings_in(line), *stated]
        if stated:
            self._setup().settings.update(stated)
        if "program" in found:
            self._setup().program = found["program"][1]["program"]
        if "start" in found:
            self._setup().has_started = True

    def _take_checkpoint(
        self, line: str, found: Mapping[str, tuple[Pattern, re.Match[str]]], stamp: Stamp | None
    ) -> None:
        training = self._training
        if "failed_save" in found or "save_frame" in found:
            training.see_failed_save(is_stated="failed_save" in found)
        elif save := found.get("saved") or found.get("save"):
            # After a crash, it is the job script that says so, whatever happened.
            if not self._watch.is_failing:
                mark = training.mark(named_in(line, save[1]), stamp)
                training.see_save(mark, is_confirmed="saved" in found)
        elif "reload" in found:
            training.see_reload(named_in(line, found["reload"][1]))
        elif "afresh" in found:
            self._setup().said_afresh = True
        elif "resume" in found:
            setup = self._setup()
            setup.resume = {**named_in(line, found["resume"][1]), **(setup.resume or {})}
            setup.resume.update(groups_of(found["resume"][1]))
        elif "load" in found:
            setup = self._setup()
            setup.load = {**(setup.load or {}), **named_in(line, found["load"][1])}

    def _take_progress(
        self, line: str, found: Mapping[str, tuple[Pattern, re.Match[str]]], stamp: Stamp | None
    ) -> bool:
        is_about_steps = not found.keys() & {"save", "saved", "resume", "load", "reload", "error"}
        is_side_work = False
        bar = found["bar"][1] if "bar" in found else None
        has_moved = False
        if bar:
            stamp, has_moved = self._take_bar(line, bar, stamp, "epoch" in found)
            counter = self._training.counters.get(self._latest_bar)
            is_side_work = has_moved and self._is_side_work(counter)
        for unit in ("epoch", "step"):
            if is_about_steps and unit in found and is_training(line, *found[unit], bool(bar)):
                has_moved |= self._take_count(unit, *found[unit], stamp, has_moved or not bar)
        if "loss" in found and (has_moved or not (bar or self._is_other_loss(line, found))):
            if not found.keys() & {"step", "epoch", "bar"}:
                self._credit_open_bar()
            self._training.see_loss(float(found["loss"][1]["loss"]), stamp)
            has_moved = True
        if has_moved and not is_side_work:
            self._watch.see_progress(stamp, is_live=bool(bar) or "INFO" in line)
        return has_moved

    def _is_other_loss(self, line: str, kinds: Container[str]) -> bool:
        """An evaluation's loss is no further work, nor is the run's mean in its closing summary."""
        has_finished = "finished" in kinds or self._watch.has_finished
        return bool(NOT_TRAINING.search(line[:60]) or (has_finished and _SUMMARY_LOSS.search(line)))

    def _take_count(
        self, unit: str, pattern: Pattern, match: re.Match[str], stamp: Stamp | None, is_work: bool
    ) -> bool:
        groups = match.groupdict()
        key = pattern.regex
        step = count_of(groups[unit] or "")
        total = count_of(groups["total"]) if groups.get("total") else None
        total = count_of(groups["last_epoch"]) + 1 if groups.get("last_epoch") else total
        known = self._training.counters.get(key)
        if not stamp and groups.get("elapsed_ms"):
            stamp = self._elapsed(key, int(groups["elapsed_ms"]))
        elif not stamp and (groups.get("step_ms") or groups.get("step_s")):
            step_ms = float(groups["step_ms"] or 0) or 1000 * float(groups["step_s"] or 0)
            steps = max(0, step - known.last.step) if known else 0
            stamp = self._pinned(self._stopwatch.advance(within_limit(steps * step_ms)))
        new = Counter(unit, pattern.rank)
        return self._count(key, new, step, total, stamp, may_repeat=unit == "epoch" and is_work)

    def _take_bar(
        self, line: str, bar: re.Match[str], stamp: Stamp | None, names_epoch: bool
    ) -> tuple[Stamp | None, bool]:
        """The time of the bar's line, and whether training advanced."""
        groups = bar.groupdict()
        step, total = count_of(groups["step"]), count_of(groups["total"])
        label = line[: bar.start()].strip(" :|0123456789━╸╺")
        if stamp and not (self._arrived_at or self._timestamps.find(line[: bar.start()])):
            self._unpinned, stamp = stamp, None  # it belongs to a message that follows the bar
        if groups.get("lap_s"):
            elapsed = self._stopwatch.advance(within_limit(1000 * int(groups["lap_s"])))
        else:
            parts = reversed(groups["elapsed"].split(":"))
            seconds = sum(60**place * float(part) for place, part in enumerate(parts))
            elapsed = self._elapsed(total, 1000 * seconds)
        stamp = stamp or elapsed
        unit = (groups.get("unit") or "").strip().lower()
        says_training = _TRAINING_LABEL.search(label) or "loss" in line[bar.end() :][:200].lower()
        is_named = re.search(r"[a-z]{3}[^\]:]*$", label, re.IGNORECASE) and not says_training
        if unit not in log_patterns.STEP_UNITS or NOT_TRAINING.search(label[-60:]) or is_named:
            self._watch.see_other_work()
            return stamp, False
        is_of_epochs = unit == "epoch" or re.search(r"\bepochs?$", label, re.IGNORECASE)
        rank = TRAINING_BAR if says_training else PLAIN_BAR
        new = Counter("epoch" if is_of_epochs and not names_epoch else "step", rank, is_bar=True)
        new.starts_over = names_epoch and bool(groups.get("lap_s"))
        if step and groups.get("unit") is not None and re.search(r"\[00:00<\?", bar[0]):
            self._count(total, new, 0, total, stamp)  # it was created at this step
        has_moved = self._count(total, new, step, total, stamp) and step > 0
        has_moved |= bool(groups.get("lap_s"))
        self._latest_bar = total
        epochs = [each for each in self._training.counters.values() if each.unit == "epoch"]
        if has_moved and not names_epoch:
            for counter in (each for each in epochs if each.clock in (None, stamp.clock)):
                self._training.advance(counter, counter.last.step, stamp)
        return stamp, has_moved

    def _is_side_work(self, bar: Counter | None) -> bool:
        """A bar with no label, beside or after the training's own, is an evaluation's."""
        if bar is None or bar.rank != PLAIN_BAR:
            return False
        counters = self._training.counters.values()
        is_side_work = any(each.unit == "step" and each.rank < PLAIN_BAR for each in counters)
        if is_side_work:
            self._watch.see_other_work()
        return is_side_work

    def _credit_open_bar(self) -> None:
        """A loss that is printed by itself while a bar with no label runs is that bar's."""
        bar = self._training.counters.get(self._latest_bar)
        if not bar or bar.rank != PLAIN_BAR or bar.last.step >= (bar.total or 0):
            return
        main = self._training.main_counter()
        if main and main is not bar and main.is_bar and self._watch.ending(self._line_count):
            del self._training.counters[self._latest_bar]
            self.restart()  # until now it might have been a final evaluation's
            self._training.counters[self._latest_bar] = bar
        bar.rank, self._training.has_steps = TRAINING_BAR, True

    def _elapsed(self, key: Hashable, elapsed_ms: float) -> Stamp:
        return self._pinned(self._stopwatch.read(key, within_limit(elapsed_ms)))

    def _pinned(self, elapsed: Stamp) -> Stamp:
        """Ties the stopwatch to a timestamp that came between two steps."""
        training, stamp = self._training, self._unpinned
        if stamp and training.has_steps and not self._next:
            zero = Stamp(stamp.clock, stamp.at_ms - elapsed.at_ms)
            known = training.stopwatch_zero or zero
            training.stopwatch_zero = max(known, zero) if known.clock == zero.clock else known
        self._unpinned = None
        return elapsed

    def _count(
        self,
        key: Hashable,
        new: Counter,
        step: int,
        total: int | None,
        stamp: Stamp | None,
        may_repeat: bool = False,
    ) -> bool:
        """Whether the step was news. `may_repeat` is for more work in the same epoch."""
        known = self._training.counters.get(key)
        if known and step == known.last.step and not may_repeat:
            return False
        if self._is_new_training(known, new, step, stamp):
            self.restart()
        elif known and step < known.last.step:
            if not self._starts_over(known, step):
                return False
            known.starts_over = True
        elif self._next and (
            known is self._training.main_counter() if known else new.rank != PLAIN_BAR
        ):
            self._training.setup.take_late(self._next)
            self._next = self._ending_before_next = None
        counter = self._training.counter(key, new)
        counter.total, counter.rank = total or counter.total, min(counter.rank, new.rank)
        self._training.advance(counter, step, stamp)
        return True

    def _is_new_training(
        self, known: Counter | None, new: Counter, step: int, stamp: Stamp | None
    ) -> bool:
        goes_back = known is not None and step < known.last.step
        if not (goes_back or self._next or known is None):
            return False
        ending = self._ending_before_next or self._watch.ending(self._line_count)
        main = self._training.main_counter()
        if self._next and ending and (self._next.has_started or self._next.resume is not None):
            return new.rank != PLAIN_BAR or known is main or self._next.has_started
        if known is None:
            # Such as a second stage, whose bar has another total.
            is_rival = main is not None and main.is_bar and new.is_bar and main.unit == new.unit
            return is_rival and bool(ending) and new.rank <= TRAINING_BAR
        if known is not main:
            return False
        if not goes_back:
            return bool(self._next and self._next.resume and self._next.has_started)
        if ending or (self._next and (self._next.has_started or self._next.resume is not None)):
            return True
        if self._starts_over(known, step):
            return False
        is_at_start = step <= known.opening[0].step and known.last.number > 3
        if stamp and known.last.at_ms and stamp.clock == known.clock != "elapsed":
            return stamp.at_ms >= known.last.at_ms + (0 if is_at_start else _LEAST_RESTART_MS)
        return is_at_start

    def _starts_over(self, counter: Counter, step: int) -> bool:
        """Whether a counter that goes back has begun another pass, and is not a lagging rank's."""
        if counter.unit == "epoch" or step > max(counter.last.step // 2, counter.opening[0].step):
            return False
        return (
            counter.starts_over
            or counter.epoch_marks != self._training.epoch_marks
            or counter.last.step + counter.stride >= (counter.total or MAX_STEP)
            or counter is not self._training.main_counter()
        )
