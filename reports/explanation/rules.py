"""Each rule in words, with the thresholds in force, and why it did not fire for an attempt."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby

from gpuledger.models.database import Connection, Row, fetch_value
from gpuledger.reports.explanation.layout import duration
from gpuledger.reports.explanation.timeline import gpu_of, mean_util_pct

_LOST = (
    "Its work since the last checkpoint is lost; with no checkpoint time, its last "
    "{lost_work_minutes:g} minutes (lost_work_minutes)."
)
_TRIAL = (
    "within {trial_minutes:g} minutes (trial_minutes), saved no checkpoint, and its experiment "
    "ran again within {trial_follow_up_hours:g} hours (trial_follow_up_hours)."
)
_RULES = {
    "override": "An entry under [[overrides]] covers it.",
    "unallocated": "No run held the GPU, and it was under {idle_util_pct:g}% (idle_util_pct) or "
    "a scheduler's records show it free.",
    "untracked": "No recorded run held the GPU, but samples show work.",
    "gpu_oom": f"It failed, and its record or log shows that GPU memory ran out. {_LOST}",
    "host_oom": f"It failed, and its record or log shows that host memory ran out. {_LOST}",
    "cancelled_trial": f"It was cancelled {_TRIAL}",
    "failed_trial": f"It failed {_TRIAL}",
    "preemption": f"It was preempted. {_LOST}",
    "node_failure": f"It lost its node. {_LOST}",
    "crash": f"It failed. {_LOST}",
    "timeout": "It timed out. Its work since the last checkpoint is lost.",
    "no_telemetry": "There are no usable samples, so nothing is claimed either way.",
    "unused_gpu": "In a run of {unused_gpu_minutes:g} minutes or more (unused_gpu_minutes), no "
    "5-minute mean of this GPU reached {idle_util_pct:g}% (idle_util_pct), while another's did.",
    "held_idle": "Under {idle_util_pct:g}% (idle_util_pct) for {idle_minutes:g} minutes or more "
    "in a row (idle_minutes).",
    "hung": "At least {hung_util_pct:g}% (hung_util_pct) at near-idle power (hung_power_pct) for "
    "{hung_minutes:g} minutes or more (hung_minutes).",
    "stalled": "15-minute means stayed under {stalled_util_pct:g}% (stalled_util_pct) for "
    "{stalled_minutes:g} minutes or more (stalled_minutes). Only the share of that time with no "
    "kernel running counts.",
    "low_job_mean": "Only the job's mean utilisation is known. Under {idle_util_pct:g}% "
    "(idle_util_pct) all its time counts; under {stalled_util_pct:g}% (stalled_util_pct), the "
    "share with no kernel running; and so does what a smaller GPU would have saved.",
    "oversized_gpu": "It ran for {oversized_minutes:g} minutes or more (oversized_minutes), its "
    "peak memory plus {memory_margin_pct:g}% (memory_margin_pct) fits a smaller GPU, and that "
    "would have cost at least {oversized_saving_pct:g}% less (oversized_saving_pct).",
    "no_waste_found": "No rule found waste.",
}
_STOPPED = {"preemption", "node_failure", "crash", "timeout"}
_TRIALS = {"cancelled_trial", "failed_trial"}


class Rules:
    def __init__(self, warehouse: Connection) -> None:
        self._warehouse = warehouse
        self._limits = dict(warehouse.execute("select name, value from thresholds").fetchall())

    def describe(self, category: str, reason: str) -> str | None:
        if reason not in _RULES:
            return None
        spare = " For an inference service this is spare capacity, not waste."
        is_spare = category == "headroom" and reason != "override"
        return _RULES[reason].format(**self._limits) + spare * is_spare

    def not_fired(self, attempt: Row, spans: list[Row], fired: set[str]) -> Iterator[str]:
        """`fired` has the reasons that the attempt's ledger rows give."""
        fired = fired | {span["reason"] for span in spans}
        outcome = attempt["outcome"]
        if not fired & {"gpu_oom", "host_oom"}:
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
            yield "Hung: this needs samples with power, and only the job's mean is known."
            return
        idle, slow = (self._limits[name] for name in ("idle_util_pct", "stalled_util_pct"))
        for label, reason, wanted, what, setting in (
            ("Idle", "held_idle", {"quiet"}, f"under {idle:g}%", "idle_minutes"),
            ("Hung", "hung", {"spinning"}, "fully busy at near-idle power", "hung_minutes"),
            ("Stalled", "stalled", {"low"}, f"with means under {slow:g}%", "stalled_minutes"),
        ):
            if reason not in fired:
                yield f"{label}: {self._why_no_streak(spans, wanted, what, setting)}"

    def _why_no_trial(self, attempt: Row) -> str:
        limit = timedelta(minutes=self._limits["trial_minutes"])
        if attempt["outcome"] not in ("cancelled", "failed"):
            return f"its outcome is {attempt['outcome']}, not cancelled or failed."
        if _length(attempt) > limit:
            return f"it ran for {duration(_length(attempt))}, over the limit of {duration(limit)}."
        if (attempt["last_checkpoint_at"] or attempt["started_at"]) > attempt["started_at"]:
            return "it saved a checkpoint."
        if attempt["kind"] == "interactive":
            return "it is interactive."
        if attempt["sweep"]:
            return f"it belongs to the declared sweep {attempt['sweep']}."
        next_start = fetch_value(
            self._warehouse,
            "select min(started_at) from runs where experiment = ? and started_at >= ?",
            [attempt["experiment"], attempt["ended_at"]],
        )
        wait = f"{self._limits['trial_follow_up_hours']:g} hours"
        if next_start is None:
            return f"its experiment did not run again, which it must within {wait}."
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
    if fired & {"gpu_oom", "host_oom", *_TRIALS}:
        return "an earlier rule took its lost work."
    if outcome in ("preempted", "node_failure", "failed"):
        return "no work was lost since its last checkpoint."
    if outcome in ("cancelled", "timeout"):
        return (
            "a run that was cancelled, or timed out with no known checkpoint, may have been useful."
        )
    return f"its outcome is {outcome}."
