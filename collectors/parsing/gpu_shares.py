"""How job records and metrics say that a GPU is shared."""

import re

# These pods hold a GPU only on behalf of the pods that share it.
RESERVATION_NAMESPACES = ("runai-reservation", "kai-resource-reservation")
_MIG_PROFILE = re.compile(r"(?<![a-z0-9])(\d)g\.(\d+)gb")
# The cards that do not have seven compute units. The SQL macro `mig_share` has the same rules.
_UNITS_BY_MODEL = {r"a30(?!\d)": 4, r"pro.?6000": 4, r"pro.?(5000|4500)": 2}
_SEVEN_UNITS = re.compile(r"(?<![a-z0-9])(a[18]00|g?h[128]00?|g?b[23]00)(?!\d)")


def share_of(gpu_type: str) -> float:
    """A MIG slice costs its part of the card's compute units. The text may name the card too."""
    text = gpu_type.lower()
    profile = _MIG_PROFILE.search(text)
    if profile is None:
        return 1.0
    units, memory_gb = int(profile[1]), int(profile[2])
    return min(1.0, units / _card_units(text, units, memory_gb))


def _card_units(text: str, units: int, memory_gb: int) -> int:
    for model, card_units in _UNITS_BY_MODEL.items():
        if re.search(model, text):
            return card_units
    # With no model named, 6 GB a unit is an A30, 16 an RTX PRO 4500 and 24 an RTX PRO 6000. A 96 GB
    # H100 or H20 has a 1g.24gb too, which only the model's name tells apart.
    if _SEVEN_UNITS.search(text):
        return 7
    return {6 * units: 4, 16 * units: 2, 24 * units: 4}.get(memory_gb, 7)
