"""Tells from the signs in a log what ended its program."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from gpuledger.collectors.node.log_clock import Stamp

OUT_OF_MEMORY = ("host_oom", "gpu_oom")
SCHEDULER_STOPS = ("preempted", "node_failure", "timeout")

# Room for a launcher's summary and a job script's epilogue.
_LINES_AFTER_FINAL_ERROR = 60
# A crashed program's buffered output lands after its traceback, so a little proves nothing.
_MOST_BUFFERED_LINES = 400
_LIVE_STEPS_OF_A_SURVIVOR = 3
_SURVIVAL_MS = 60_000


class Ending(NamedTuple):
    kind: str
    line_number: int
    is_final: bool = True
    """Nothing suggests that the program went on, so this outweighs an exit code of 0."""


class EndingWatch:
    def __init__(self) -> None:
        self._stop: Ending | None = None
        self._finish: Ending | None = None
        self._is_next_error_harmless = False
        self._forget_failure()

    def _forget_failure(self) -> None:
        self._oom: Ending | None = None
        self._interrupt: Ending | None = None
        self._cancel: Ending | None = None
        self._error_line = 0
        self._failed_at: Stamp | None = None
        self._is_raised = self._has_crashed = self._has_own_error = False
        self._said_retrying = self._went_on = False
        self._lines_since = self._live_steps_since = 0

    @property
    def is_failing(self) -> bool:
        return self._has_crashed and not (self._lines_since or self._interrupt or self._cancel)

    @property
    def has_finished(self) -> bool:
        return self._finish is not None

    def see(self, kinds: Collection[str], number: int, stamp: Stamp | None) -> None:
        """`kinds` are those of the patterns that one line matched."""
        oom = next((kind for kind in OUT_OF_MEMORY if kind in kinds), None)
        if "harmless" in kinds:
            self._is_next_error_harmless = True
        elif self._is_next_error_harmless and not oom and ("crash" in kinds or "error" in kinds):
            self._is_next_error_harmless = "error" not in kinds
        elif oom or "crash" in kinds or "error" in kinds:
            self._see_failure(kinds, oom, number)
            self._failed_at = stamp
        self._said_retrying |= "recovery" in kinds
        if stop := next((kind for kind in SCHEDULER_STOPS if kind in kinds), None):
            self._stop = Ending(stop, number)
        elif "cancelled" in kinds:
            self._cancel = Ending("cancelled", number)
        elif "interrupted" in kinds:
            self._interrupt = Ending("interrupted", number)
            self._lines_since = self._live_steps_since = 0
        elif "finished" in kinds:
            self._finish = Ending("finished", number)

    def _see_failure(self, kinds: Collection[str], oom: str | None, number: int) -> None:
        is_own_error = "error" in kinds and "aftermath" not in kinds
        if oom:
            self._oom = Ending(oom, number)
            self._is_raised = "error" in kinds or self.is_failing
            self._has_crashed |= "error" in kinds
        elif is_own_error and (self._lines_since or self._said_retrying):
            self._oom = None
        elif not self._lines_since:
            self._is_raised = True
        self._has_crashed |= "crash" in kinds
        self._has_own_error |= is_own_error and not (self._interrupt or self._cancel)
        self._error_line = number
        # A bare traceback line does not yet say whether this is a new failure.
        if oom or "error" in kinds or not self._oom:
            self._said_retrying = self._went_on = False
            self._lines_since = self._live_steps_since = 0

    def see_other_work(self) -> None:
        self._went_on = True

    def see_progress(self, stamp: Stamp | None, is_live: bool) -> None:
        """`is_live` is for a progress bar or a logger's line, which are never buffered."""
        self._is_next_error_harmless, self._finish = False, None
        if not (self._error_line or self._interrupt or self._cancel):
            return
        self._lines_since += 1
        self._live_steps_since += is_live
        failed_at = self._failed_at
        if (
            self._said_retrying
            or (self._oom and not self._is_raised)
            or self._lines_since > _MOST_BUFFERED_LINES
            or self._live_steps_since >= _LIVE_STEPS_OF_A_SURVIVOR
            or (
                stamp
                and failed_at
                and stamp.clock == failed_at.clock
                and stamp.at_ms > failed_at.at_ms + _SURVIVAL_MS
            )
        ):
            self._forget_failure()

    def ending(self, line_count: int) -> Ending | None:
        is_recent = self._error_line and line_count - self._error_line <= _LINES_AFTER_FINAL_ERROR
        went_on = self._lines_since or self._said_retrying or self._went_on
        is_final = bool(is_recent and self._has_crashed and not went_on)
        if self._oom and not (self._lines_since and (self._stop or self._interrupt)):
            return self._oom._replace(is_final=is_final)
        if self._stop:
            return self._stop
        error = Ending("error", self._error_line, is_final) if is_recent else None
        stop = self._interrupt or self._cancel
        if stop and not (is_final and self._has_own_error):
            return stop._replace(is_final=not self._lines_since)
        if self._finish and not is_final:
            return self._finish
        return error
