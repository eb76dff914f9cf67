"""Each rule in words, with the thresholds in force, and why it did not fire for an attempt."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby

from gpuledger.models.categories import REASONS, reasons_for
from gpuledger.models.database import Connection, Row
from gpuledger.reports.explanation.layout import duration
from gpuledger.reports.explanation.timeline import gpu_of, mean_util_pct
from gpuledger.reports.queries import explanation as queries

_OOM = reasons_for("oom_retry")
_STOPPED = reasons_for("interrupted")
_TRIALS = reasons_for("ablation_tax")


class Rules:
    def __init__(self, warehouse: Connection) -> None:
        self._warehouse = warehouse
        self._limits = queries.read_thresholds(warehouse)

    def describe(self, category: str, reason: str) -> str | None:
        if not REASONS[reason].rule_text:
            return None
        spare = " For an inference service this is spare capacity, not waste."
        is_spare = category == "headroom" and reason != "override"
        try:
            return REASONS[reason].rule_text.format(**self._limits) + spare * is_spare
        except KeyError:  # the month was closed by a release whose rule had other thresholds
            return None

    def not_fired(self, attempt: Row, spans: list[Row], fired: set[str]) -> Iterator[str]:
        """`fired` has the reasons that the attempt's ledger rows give."""
        fired = fired | {span["reason"] for span in spans}
        outcome = attempt["outcome"]
        if not fired & _OOM:
            yield "Out of memory: " + _why_no_oom(outcome)
        if not fired & _TRIALS:
            yield "Discarded trial: " + self._why_no_trial(attempt)
        if not fired & _STOPPED:
            yield "Interrupted: " + _why_not_interrupted(outcome, fired)
        signals = {span["signal"] for span in spans} - {None}
        if not signals:
            yield "Unused GPU, idle, hung and stalled: these need samples, and there are none."
            return
        if "unused_gpu" not in fired:
            yield "Unused GPU: " + self._why_no_unused_gpu(attempt, spans)
        if signals == {"job_mean"}:
            if "low_job_mean" not in fired:
                yield (
                    f"Idle and stalled: its mean is {mean_util_pct(spans):.0f}% over "
                    f"{duration(_length(attempt))}. It takes under "
                    f"{self._limits['stalled_util_pct']:g}% for "
                    f"{self._limits['stalled_minutes']:g} min."
                )
            yield "Hung: this needs samples, and only the job's mean is known."
            return
        idle, slow = (self._limits[name] for name in ("idle_util_pct", "stalled_util_pct"))
        for label, reason, wanted, what, setting in (
            ("Idle", "held_idle", {"quiet"}, f"under {idle:g}%", "idle_minutes"),
            ("Hung", "hung", {"spinning"}, "fully busy with no sign of work", "hung_minutes"),
            ("Stalled", "stalled", {"low"}, f"with means under {slow:g}%", "stalled_minutes"),
        ):
            if reason not in fired:
                yield f"{label}: {self._why_no_streak(spans, wanted, what, setting)}"

    def _why_no_trial(self, attempt: Row) -> str:
        limit = timedelta(minutes=self._limits["trial_minutes"])
        if attempt["outcome"] not in ("cancelled", "failed", "unknown"):
            return f"its outcome is {attempt['outcome']}, not cancelled or failed."
        if (attempt["last_checkpoint_at"] or attempt["started_at"]) > attempt["started_at"]:
            return "it saved a checkpoint."
        if attempt["kind"] == "interactive":
            return "it is interactive."
        if attempt["sweep"]:
            return f"it belongs to the declared sweep {attempt['sweep']}."
        if _length(attempt) > limit:
            length = f"it ran for {duration(_length(attempt))}, over the limit of {duration(limit)}"
            stopped = ", and is not shown to have been thrown away"
            return length + ("." if attempt["outcome"] == "failed" else f"{stopped}.")
        next_start = queries.read_next_start(self._warehouse, attempt)
        wait = f"{self._limits['trial_follow_up_hours']:g} hours"
        if next_start is None:
            return f"its experiment did not run again, which it must within {wait}."
        if next_start - attempt["ended_at"] <= timedelta(
            hours=self._limits["trial_follow_up_hours"]
        ):
            return (
                "it is in an evident sweep, kept some work, or is not known to have been stopped."
            )
        return (
            f"its experiment next ran {duration(next_start - attempt['ended_at'])} later, "
            f"and the limit is {wait}."
        )

    def _why_no_unused_gpu(self, attempt: Row, spans: list[Row]) -> str:
        limit = timedelta(minutes=self._limits["unused_gpu_minutes"])
        gpus = [list(rows) for _, rows in groupby(spans, gpu_of)]
        peaks = [
            max(span["peak_5min_util_pct"] or span["mean_util_pct"] or 0 for span in rows)
            for rows in gpus
            if any(span["signal"] for span in rows)
        ]
        floor = self._limits["idle_util_pct"]
        if len(gpus) == 1:
            return "it held one GPU."
        if _length(attempt) < limit:
            return f"it ran for {duration(_length(attempt))}, and the rule needs {duration(limit)}."
        if max(peaks) < floor:
            return "none of its GPUs worked, which the idle rule covers."
        if min(peaks) < floor:
            return "an earlier rule took that GPU's time."
        return f"its least used GPU reached {min(peaks):.0f}%, and the limit is {floor:g}%."

    def _why_no_streak(self, spans: list[Row], signals: set[str], what: str, setting: str) -> str:
        limit = timedelta(minutes=self._limits[setting])
        longest = max((_length(span) for span in spans if span["signal"] in signals), default=None)
        if longest is None:
            return f"it never spent {duration(limit)} {what}."
        if longest >= limit:
            return f"it spent {duration(longest)} {what}, but an earlier rule took that time."
        return f"its longest time {what} was {duration(longest)}, and it takes {duration(limit)}."


def _length(row: Row) -> timedelta:
    length: timedelta = row["ended_at"] - row["started_at"]
    return length


def _why_no_oom(outcome: str) -> str:
    if outcome in ("gpu_oom", "host_oom"):
        return "it ran out of memory, but no work was lost."
    if outcome in ("failed", "unknown"):
        return "no log or record that was loaded shows one. Exit 137 alone is no evidence."
    return f"its outcome is {outcome}, not a failure."


def _why_not_interrupted(outcome: str, fired: set[str]) -> str:
    if fired & (_OOM | _TRIALS):
        return "an earlier rule took its lost work."
    if outcome in ("preempted", "node_failure", "failed"):
        return "no work was lost since its last checkpoint."
    if outcome in ("cancelled", "timeout"):
        return (
            "a run that was cancelled, or timed out with no known checkpoint, may have been useful."
        )
    return f"its outcome is {outcome}."
