"""The values in Kubernetes objects."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from gpuledger.collectors.parsing.saved_answers import as_utc

Object = Mapping[str, Any]
# The errors that a malformed object can raise while it is read.
MALFORMED = (AttributeError, KeyError, TypeError, ValueError, ArithmeticError, RecursionError)

_GPU_RESOURCE = re.compile(
    r"(nvidia\.com/(gpu|mig-[\w.+-]+?)(\.shared)?|amd\.com/gpu|volcano\.sh/vgpu-number)"
)
_QUANTITY = re.compile(r"(\d{1,9}(?:\.\d+)?)([mk]?)")
_SCALES = {"": 1, "m": 0.001, "k": 1000}
# Well above the replicas of a time-sliced node.
MAX_UNITS = 10_000
# Kubernetes writes year 1 or 1970 for a time that it does not know.
_FIRST_YEAR = 2014


def part(item: Object, *path: str) -> Object:
    for key in path:
        item = item.get(key) or {}
    return item


def name_of(item: Object) -> str:
    name = part(item, "metadata").get("name")
    if not (name and isinstance(name, str | int)):  # YAML reads a name of digits as a number
        raise ValueError("it has no name")
    return str(name)


def condition_of(item: Object, name: str) -> Object:
    conditions = part(item, "status").get("conditions") or ()
    return next((each for each in conditions if each.get("type") == name), {})


def parse_time(text: object) -> datetime | None:
    try:
        moment = as_utc(datetime.fromisoformat(str(text)))
    except (ValueError, OverflowError):
        return None
    return moment if moment.year >= _FIRST_YEAR else None


def parse_quantity(text: object) -> float:
    match = _QUANTITY.fullmatch(str(text))
    if match is None:
        raise ValueError(f"{str(text)[:40]!r} is not a quantity")
    return float(match[1]) * _SCALES[match[2]]


def gpu_resources(quantities: Object) -> dict[str, int]:
    counts = {
        name: round(parse_quantity(quantity))
        for name, quantity in quantities.items()
        if _GPU_RESOURCE.fullmatch(name)
    }
    if max(counts.values(), default=0) > MAX_UNITS:
        raise ValueError(f"it counts more than {MAX_UNITS:,} GPUs")
    return {name: count for name, count in counts.items() if count}


def latest_time(item: Object) -> datetime | None:
    """The last change that an object shows. Its deletionTimestamp is a deadline, and no change."""
    metadata, status = part(item, "metadata"), part(item, "status")
    texts = [metadata.get("creationTimestamp"), status.get("startTime")]
    texts += [entry.get("time") for entry in metadata.get("managedFields") or ()]
    for condition in status.get("conditions") or ():
        texts += [condition.get("lastTransitionTime"), condition.get("lastHeartbeatTime")]
    for container in container_statuses(item):
        for state in (*part(container, "state").values(), *part(container, "lastState").values()):
            texts += [(state or {}).get("startedAt"), (state or {}).get("finishedAt")]
    return max(filter(None, map(parse_time, texts)), default=None)


def container_statuses(pod: Object) -> list[Object]:
    status = part(pod, "status")
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
