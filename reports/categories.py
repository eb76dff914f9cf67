"""What each category and reason is called, and its one colour and hatching."""

from dataclasses import dataclass

from gpuledger.reports.document import Fill


@dataclass(frozen=True)
class Category:
    name: str
    label: str
    fill: Fill
    meaning: str
    is_waste: bool = False
    needs: tuple[str, ...] = ()
    """Without any of these sources, finding none of it means nothing."""


# In stacking order: waste starts at the axis, where lengths are easiest to compare.
CATEGORIES = {
    category.name: category
    for category in (
        Category(
            "idle",
            "Idle",
            Fill("#c8400c"),
            "Held by nobody, or held and doing no work",
            True,
            ("GPU samples",),
        ),
        Category(
            "over_provisioning",
            "Over-provisioning",
            Fill("#e8961e", "/"),
            "More or larger GPUs than a run used",
            True,
            ("GPU samples",),
        ),
        Category(
            "oom_retry",
            "Out of memory",
            Fill("#7d1638", "x"),
            "Work lost when a run ran out of memory",
            True,
            ("job records",),
        ),
        Category(
            "interrupted",
            "Interrupted",
            Fill("#d95f92", "|"),
            "Work lost to a crash, preemption, node failure or time limit",
            True,
            ("job records",),
        ),
        Category(
            "ablation_tax",
            "Ablation tax",
            Fill("#6a42a3", "\\"),
            "Short trials that were thrown away and run again",
            True,
            ("job records",),
        ),
        Category(
            "unused_commitment",
            "Unused commitment",
            Fill("#7d5f33", "."),
            "Savings plans and reservations that were paid for and not used",
            True,
            ("a bill",),
        ),
        Category("productive", "Productive", Fill("#9dbdd6"), "No waste was found"),
        Category("exploration", "Exploration", Fill("#3f7cab", "-"), "Trials of a declared sweep"),
        Category("headroom", "Headroom", Fill("#62b0a6", "."), "Spare capacity kept on purpose"),
        Category("overhead", "Overhead", Fill("#2f3742"), "Storage and transfer of GPU machines"),
        Category("unobserved", "Not observed", Fill("#d8dce1"), "No evidence either way"),
    )
}

_REASONS = {
    "unallocated": "held by no recorded run",
    "held_idle": "held with no work",
    "hung": "hung",
    "stalled": "stalled",
    "low_job_mean": "low mean utilisation",
    "oversized_gpu": "a smaller GPU would do",
    "override": "set by an override",
    "unused_gpu": "GPUs never used",
    "gpu_oom": "out of GPU memory",
    "host_oom": "out of host memory",
    "cancelled_trial": "trial cancelled",
    "failed_trial": "trial failed",
    "preemption": "preempted",
    "node_failure": "node failed",
    "crash": "crashed",
    "timeout": "timed out",
}

_OUTCOMES = {
    "gpu_oom": "out of GPU memory",
    "host_oom": "out of host memory",
    "node_failure": "node failed",
    "timeout": "timed out",
    "running": "still running",
}

PLAIN = Fill("#1d4468")
"""For amounts that are no category."""
PLAIN_LIGHT = Fill("#8794a1", "/")


def reason_label(reason: str) -> str:
    return _REASONS.get(reason, reason.replace("_", " "))


def outcome_label(outcome: str) -> str:
    return _OUTCOMES.get(outcome, outcome.replace("_", " "))
