"""How job records and metrics say that a GPU is shared."""

import re

# These pods hold a GPU only on behalf of the pods that share it.
RESERVATION_NAMESPACES = ("runai-reservation", "kai-resource-reservation")
_MIG_PROFILE = re.compile(r"(?:^|[_-])(\d)g\.(\d+)gb")


def share_of(gpu_type: str) -> float:
    """A MIG slice costs its part of the card's compute units: seven, or four on an A30."""
    profile = _MIG_PROFILE.search(gpu_type.lower())
    if profile is None:
        return 1.0
    units, memory_gb = int(profile[1]), int(profile[2])
    is_a30 = "a30" in gpu_type.lower() or memory_gb == 6 * units
    return min(1.0, units / (4 if is_a30 else 7))
