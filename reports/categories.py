"""What each category and reason is called, and its one colour."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Category:
    name: str
    label: str
    colour: str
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
            "#d9480f",
            "Held by nobody, or held and doing no work",
            True,
            ("GPU samples",),
        ),
        Category(
            "over_provisioning",
            "Over-provisioning",
            "#f2a33a",
            "GPUs that a run held and never used",
            True,
            ("GPU samples",),
        ),
        Category(
            "oom_retry",
            "Out of memory",
            "#8c1d40",
            "Work lost when a run ran out of memory",
            True,
            ("job records",),
        ),
        Category(
            "interrupted",
            "Interrupted",
            "#e377a0",
            "Work lost to a crash, preemption, node failure or time limit",
            True,
            ("job records",),
        ),
        Category(
            "ablation_tax",
            "Ablation tax",
            "#7048a8",
            "Short trials that were thrown away and run again",
            True,
            ("job records",),
        ),
        Category(
            "unused_commitment",
            "Unused commitment",
            "#8a6a3b",
            "Savings plans and reservations that were paid for and not used",
            True,
            ("a bill",),
        ),
        Category("productive", "Productive", "#33658a", "No waste was found"),
        Category("exploration", "Exploration", "#6fa8cf", "Trials of a declared sweep"),
        Category("headroom", "Headroom", "#5fa8a0", "Spare capacity of inference services"),
        Category("overhead", "Overhead", "#6b7280", "Storage and transfer of GPU machines"),
        Category("unobserved", "Not observed", "#cfd4da", "No evidence either way"),
    )
}

REASONS = {
    "unallocated": "held by no recorded run",
    "held_idle": "held with no work",
    "hung": "hung",
    "stalled": "stalled",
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

OUTCOMES = {
    "gpu_oom": "out of GPU memory",
    "host_oom": "out of host memory",
    "node_failure": "node failed",
    "timeout": "timed out",
    "running": "still running",
}
