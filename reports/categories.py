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

PLAIN = Fill("#1d4468")
"""For amounts that belong to no category."""
PLAIN_LIGHT = Fill("#8794a1", "/")


def fill_of(category: str) -> Fill:
    return Fill(CATEGORIES[category].colour, CATEGORIES[category].hatch)


def reason_label(reason: str) -> str:
    """A month that another release closed may hold a reason that is not listed."""
    return REASONS[reason].label if reason in REASONS else reason.replace("_", " ")


def outcome_label(outcome: str) -> str:
    return _OUTCOMES.get(outcome, outcome.replace("_", " "))
