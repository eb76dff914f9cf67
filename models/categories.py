"""Every category and reason that the ledger can hold.

The SQL macros, the settings, the checks, the reports and the alerts all read these two lists.
"""

from dataclasses import dataclass
from typing import Literal

Evidence = Literal["GPU samples", "job records", "a bill", "node states"]
Hatch = Literal["", "/", "\\", "x", "-", "|", "."]


@dataclass(frozen=True)
class Category:
    name: str
    label: str
    meaning: str
    colour: str
    hatch: Hatch = ""
    """Tells categories apart in black and white."""
    is_waste: bool = False
    needs: Evidence | None = None
    """The source that shows this waste. Without it, finding none proves nothing."""
    alert_step: str = ""
    """What an alert tells a team to do when this waste rises."""
    timeline_mark: tuple[str, str] | None = None
    """Its letter under the timeline that `explain` draws, and the legend's words for it."""
    advice_kind: str | None = None
    """The kind of recommendation for its spend, unless the reason has its own."""
    may_be_overridden: bool = True
    may_be_set_by_override: bool = True

    def __post_init__(self) -> None:
        if self.is_waste and not (self.needs and self.alert_step):
            raise ValueError(f"The waste category {self.name} must give `needs` and `alert_step`.")


@dataclass(frozen=True)
class Reason:
    name: str
    rule_number: int | None
    """As in docs/method.md. None for money that bought no GPU time."""
    category: str | None
    """The category that it normally gives. Services get `headroom` in place of some."""
    label: str
    rule_text: str = ""
    """What `explain` prints. `{idle_minutes:g}` stands for that threshold's value."""
    advice_kind: str | None = None
    is_estimated: bool = False
    """The verdict is an estimate even where samples show it."""


# In the charts' stacking order: waste starts at the axis, where lengths are easiest to compare.
_CATEGORIES = (
    Category(
        "idle",
        "Idle",
        "Held by nobody, or held and doing no work",
        colour="#c8400c",
        is_waste=True,
        needs="GPU samples",
        alert_step="Release GPUs that are held with no work, and look for hangs and slow data "
        "loading.",
        timeline_mark=("i", "idle"),
    ),
    Category(
        "over_provisioning",
        "Over-provisioning",
        "More or larger GPUs than a run used",
        colour="#e8961e",
        hatch="/",
        is_waste=True,
        needs="GPU samples",
        alert_step="Ask for only the GPUs that these runs use.",
        timeline_mark=("u", "unused"),
        advice_kind="right_size",
    ),
    Category(
        "oom_retry",
        "Out of memory",
        "Work lost when a run ran out of memory",
        colour="#7d1638",
        hatch="x",
        is_waste=True,
        needs="job records",
        alert_step="Size the job with `gpuledger preflight` before it is launched again.",
        timeline_mark=("o", "out of memory"),
        advice_kind="repeated_oom",
    ),
    Category(
        "interrupted",
        "Interrupted",
        "Work lost to a crash, preemption, node failure, time limit or divergence",
        colour="#d95f92",
        hatch="|",
        is_waste=True,
        needs="job records",
        alert_step="Find why these runs stop, and checkpoint more often.",
        timeline_mark=("x", "interrupted"),
    ),
    Category(
        "ablation_tax",
        "Ablation tax",
        "Trials that were thrown away with nothing kept",
        colour="#6a42a3",
        hatch="\\",
        is_waste=True,
        needs="job records",
        alert_step="Try changes on one small GPU first, or declare the trials as a sweep.",
        timeline_mark=("t", "trial"),
    ),
    Category(
        "downtime",
        "Downtime",
        "Nodes that were down or drained",
        colour="#4d4a1f",
        hatch="-",
        is_waste=True,
        needs="node states",
        alert_step="Repair these nodes and return them to service, or stop paying for them.",
    ),
    Category(
        "unused_commitment",
        "Unused commitment",
        "Savings plans and reservations that were paid for and not used",
        colour="#7d5f33",
        hatch=".",
        is_waste=True,
        needs="a bill",
        alert_step="Move on-demand work onto the committed capacity.",
        advice_kind="unused_commitment",
        may_be_set_by_override=False,
    ),
    Category("productive", "Productive", "No waste was found", colour="#9dbdd6"),
    Category(
        "exploration", "Exploration", "Trials of a declared sweep", colour="#3f7cab", hatch="-"
    ),
    Category("headroom", "Headroom", "Spare capacity kept on purpose", colour="#62b0a6", hatch="."),
    Category(
        "overhead",
        "Overhead",
        "Storage and transfer of GPU machines",
        colour="#2f3742",
        advice_kind="storage_and_transfer",
        may_be_overridden=False,
        may_be_set_by_override=False,
    ),
    Category(
        "unobserved",
        "Not observed",
        "No evidence either way",
        colour="#d8dce1",
        may_be_set_by_override=False,
    ),
    Category(
        "non_gpu",
        "Not GPUs",
        "The rest of the bill",
        colour="#8794a1",
        may_be_overridden=False,
        may_be_set_by_override=False,
    ),
)

_LOST_WORK = (
    "Its work since the last checkpoint is lost; where nothing shows that, its last "
    "{lost_work_minutes:g} minutes of work (lost_work_minutes)."
)
_DISCARDED = (
    "within {trial_minutes:g} minutes (trial_minutes), kept nothing, and its experiment ran again "
    "within {trial_follow_up_hours:g} hours (trial_follow_up_hours)."
)
_REASONS = (
    Reason("override", 1, None, "set by an override", "An entry under [[overrides]] covers it."),
    Reason("node_down", 2, "downtime", "node down", "No run held the GPU, and its node was down."),
    Reason(
        "drained",
        2,
        "downtime",
        "node drained",
        "No run held the GPU, and its node was drained, cordoned or under maintenance.",
    ),
    Reason(
        "reserved",
        2,
        "idle",
        "reserved and unused",
        "No run held the GPU, and its node was reserved. The reservation's team pays.",
    ),
    Reason(
        "unallocated",
        2,
        "idle",
        "held by no recorded run",
        "No run held the GPU, and it was under {idle_util_pct:g}% (idle_util_pct) or a "
        "scheduler's records show it free.",
        advice_kind="idle_machine",
    ),
    Reason(
        "untracked",
        2,
        "productive",
        "untracked",
        "No recorded run held the GPU, but samples show work.",
    ),
    Reason(
        "gpu_oom",
        3,
        "oom_retry",
        "out of GPU memory",
        f"It failed, and its record or log shows that GPU memory ran out. {_LOST_WORK}",
    ),
    Reason(
        "host_oom",
        3,
        "oom_retry",
        "out of host memory",
        f"It failed, and its record or log shows that host memory ran out. {_LOST_WORK}",
    ),
    Reason(
        "cancelled_trial",
        4,
        "ablation_tax",
        "trial cancelled",
        f"It was cancelled or killed {_DISCARDED} Or, at any length, it was stopped before its "
        "first save, or with no save and begun afresh within {restart_minutes:g} minutes "
        "(restart_minutes).",
        is_estimated=True,
    ),
    Reason(
        "failed_trial",
        4,
        "ablation_tax",
        "trial failed",
        f"It failed {_DISCARDED}",
        is_estimated=True,
    ),
    Reason(
        "preemption",
        5,
        "interrupted",
        "preempted",
        f"It was preempted. {_LOST_WORK}",
        advice_kind="checkpoint_interval",
    ),
    Reason(
        "node_failure",
        5,
        "interrupted",
        "node failed",
        f"It lost its node. {_LOST_WORK}",
        advice_kind="checkpoint_interval",
    ),
    Reason("crash", 5, "interrupted", "crashed", f"It failed. {_LOST_WORK}"),
    Reason(
        "timeout",
        5,
        "interrupted",
        "timed out",
        "It timed out. Its work since the last checkpoint is lost.",
    ),
    Reason(
        "diverged",
        5,
        "interrupted",
        "diverged",
        "It trained on after its loss became NaN for good.",
    ),
    Reason(
        "no_telemetry",
        6,
        "unobserved",
        "no telemetry",
        "There are no usable samples, so nothing is claimed either way.",
    ),
    Reason(
        "unused_gpu",
        7,
        "over_provisioning",
        "GPUs never used",
        "In a run of {unused_gpu_minutes:g} minutes or more (unused_gpu_minutes), no 5-minute "
        "mean of this GPU reached {idle_util_pct:g}% (idle_util_pct), while another's did.",
    ),
    Reason(
        "held_idle",
        8,
        "idle",
        "held with no work",
        "Under {idle_util_pct:g}% (idle_util_pct) for {idle_minutes:g} minutes or more in a row "
        "(idle_minutes).",
        advice_kind="idle_run",
    ),
    Reason(
        "hung",
        8,
        "idle",
        "hung",
        "At least {hung_util_pct:g}% (hung_util_pct) with no memory traffic for "
        "{no_traffic_minutes:g} minutes (no_traffic_minutes). Without that reading, at near-idle "
        "power (hung_power_pct, hung_working_power_pct) or after its steps stopped, for "
        "{hung_minutes:g} minutes (hung_minutes).",
        advice_kind="hung_run",
        is_estimated=True,
    ),
    # Stands in for rules 8 to 10, so it can also give `over_provisioning`.
    Reason(
        "low_job_mean",
        8,
        "idle",
        "low mean utilisation",
        "Only the job's mean utilisation is known. Under {idle_util_pct:g}% (idle_util_pct) all "
        "its time counts; under {stalled_util_pct:g}% (stalled_util_pct), the share with no "
        "kernel running; and so does what a smaller GPU would have saved.",
        advice_kind="starved_input",
        is_estimated=True,
    ),
    Reason(
        "too_many_gpus",
        9,
        "over_provisioning",
        "fewer GPUs would do",
        "Its GPUs averaged under {too_many_gpus_util_pct:g}% (too_many_gpus_util_pct), and their "
        "summed peak memory and utilisation, plus {memory_margin_pct:g}% (memory_margin_pct), "
        "would have fitted on fewer. The share of the rest counts.",
        is_estimated=True,
    ),
    Reason(
        "stalled",
        9,
        "idle",
        "stalled",
        "15-minute means stayed under {stalled_util_pct:g}% (stalled_util_pct) for "
        "{stalled_minutes:g} minutes or more (stalled_minutes). Only the share of that time with "
        "no kernel running counts.",
        advice_kind="starved_input",
        is_estimated=True,
    ),
    Reason(
        "oversized_gpu",
        10,
        "over_provisioning",
        "a smaller GPU would do",
        "It ran for {oversized_minutes:g} minutes or more (oversized_minutes), its peak memory "
        "plus {memory_margin_pct:g}% (memory_margin_pct) fits a smaller GPU, and that would have "
        "cost at least {oversized_saving_pct:g}% less (oversized_saving_pct).",
        is_estimated=True,
    ),
    Reason("no_waste_found", 11, "productive", "no waste found", "No rule found waste."),
    Reason("unused_commitment", None, "unused_commitment", "unused commitment"),
    Reason("overhead", None, "overhead", "overhead"),
    Reason("non_gpu", None, "non_gpu", "not GPUs"),
)

CATEGORIES = {category.name: category for category in _CATEGORIES}
REASONS = {reason.name: reason for reason in _REASONS}


def waste_shown_by(evidence: Evidence) -> list[str]:
    return [name for name, each in CATEGORIES.items() if each.is_waste and each.needs == evidence]


def reasons_for(category: str) -> set[str]:
    return {name for name, reason in REASONS.items() if reason.category == category}
