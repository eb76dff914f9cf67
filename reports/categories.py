"""How reports name and colour the categories, reasons and outcomes."""

from gpuledger.models.categories import CATEGORIES, REASONS
from gpuledger.reports.document import Fill

GPU_CATEGORIES = [category for name, category in CATEGORIES.items() if name != "non_gpu"]

_OUTCOMES = {
    "gpu_oom": "out of GPU memory",
    "host_oom": "out of host memory",
    "node_failure": "node failed",
    "timeout": "timed out",
    "running": "still running",
}

# For readers in finance: each word that only an engineer knows, with its replacement and meaning.
_PLAIN_WORDS = {
    "idle": ("Idle", "GPUs that were paid for and did no work"),
    "over_provisioning": ("Over-provisioning", "More or larger GPUs than the work needed"),
    "oom_retry": ("Out of memory", "Work lost, and done again, when a job ran out of memory"),
    "interrupted": ("Interrupted", "Work lost when a job crashed, was stopped or went wrong"),
    "ablation_tax": (
        "Discarded trials",
        "Trials that kept nothing; to engineers, the ablation tax",
    ),
    "exploration": ("Planned research trials", "Trials of a declared search for the best settings"),
    "headroom": ("Standby capacity", "Kept spare on purpose, such as for peaks in demand"),
    "unobserved": ("Not monitored", "No evidence either way"),
}

PLAIN = Fill("#1d4468")
"""For amounts that belong to no category."""
PLAIN_LIGHT = Fill("#8794a1", "/")


def label_of(category: str) -> str:
    return _PLAIN_WORDS[category][0] if category in _PLAIN_WORDS else CATEGORIES[category].label


def meaning_of(category: str) -> str:
    return _PLAIN_WORDS[category][1] if category in _PLAIN_WORDS else CATEGORIES[category].meaning


def fill_of(category: str) -> Fill:
    return Fill(CATEGORIES[category].colour, CATEGORIES[category].hatch)


def reason_label(reason: str) -> str:
    """A month that another release closed may hold a reason that is not listed."""
    return REASONS[reason].label if reason in REASONS else reason.replace("_", " ")


def outcome_label(outcome: str) -> str:
    return _OUTCOMES.get(outcome, outcome.replace("_", " "))
