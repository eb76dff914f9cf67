"""Finds the step and the loss among the metrics that a run logged to its tracker."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from gpuledger.collectors.node.log_patterns import GENERIC, LOG_CALLS, STATED

_EPOCH = datetime(1970, 1, 1)
_NO_WORDS = ("True", "False", "None")
_MAX_CONFIG_DEPTH = 4
_TRAIN = r"(?:train(?:ing|er)?[/_.])"
_ROLES = {
    "global_step": re.compile(rf"{_TRAIN}?global[_ ]?step"),
    "step": re.compile(rf"{_TRAIN}?(?:step|iter|iteration|num_updates)"),
    "epoch": re.compile(rf"{_TRAIN}?epoch"),
    "loss": re.compile(r"(?!.*(?:val|test|scale|weight|coef))(?:.*[/_. -])?loss(?:[/_. -].*)?"),
}


class LoggedStep(NamedTuple):
    unit: str
    rank: int
    step: int
    at_ms: int
    loss: float | None


@lru_cache(maxsize=4096)
def role_of(key: str) -> str | None:
    return next(
        (role for role, regex in _ROLES.items() if regex.fullmatch(key.lower()[:200])), None
    )


def main_loss(keys: Iterable[str]) -> str | None:
    """A run may log the parts of its loss too, and their names are longer."""
    losses = (key for key in keys if role_of(key) == "loss")
    return min(losses, key=lambda key: ("epoch" in key, len(key), key), default=None)


def as_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def as_float(value: object) -> float | None:
    """JSON has no NaN, so it may come as text."""
    try:
        return float(value) if isinstance(value, int | float | str) else None
    except (ValueError, OverflowError):
        return None


def logged_steps(row: Mapping[str, object], moment: datetime) -> list[LoggedStep]:
    """W&B's own `_step` only counts calls to `log`, unless the program sets it. It comes last."""
    numbers = {role_of(key) or key: as_float(value) for key, value in row.items()}
    whole = {name: int(each) for name, each in numbers.items() if each is not None and not each % 1}
    loss, at_ms = as_float(row.get(main_loss(row) or "")), as_ms(moment)
    if "global_step" in whole:
        return [LoggedStep("step", STATED, whole["global_step"], at_ms, loss)]
    if loss is None:
        return []
    # A plain step may count within the epoch, which only the two together can show.
    counts = [(unit, GENERIC, whole[unit]) for unit in ("epoch", "step") if unit in whole]
    counts = counts or [("step", LOG_CALLS, whole[name]) for name in whole.keys() & {"_step"}]
    return [LoggedStep(*each, at_ms, loss if each is counts[-1] else None) for each in counts]


def flat_settings(config: object) -> Iterator[tuple[str, object]]:
    """Every setting under its last name."""
    for name, value in _dotted_settings(config):
        yield re.split(r"[./]", name)[-1].lower().replace("-", "_"), value


def config_labels(config: object) -> list[tuple[str, object]]:
    """Settings as labels, without paths and addresses. Only so many are kept, so words go first."""
    pairs = [
        (name, value)
        for name, value in _dotted_settings(config)
        if not name.startswith("_") and not re.search(r"^[/~.]|://|@|\\", str(value))
    ]
    return sorted(
        pairs,
        key=lambda pair: (
            not str(pair[1])[:1].isalpha() or str(pair[1]) in _NO_WORDS,
            pair[0].count("."),
        ),
    )


def _dotted_settings(config: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """W&B's API wraps each value as `{"value": ...}`."""
    if isinstance(config, dict) and depth < _MAX_CONFIG_DEPTH:
        for name, value in config.items():
            inner = value.get("value", value) if isinstance(value, dict) else value
            if isinstance(inner, dict):
                yield from (
                    (f"{name}.{key}", each) for key, each in _dotted_settings(inner, depth + 1)
                )
            else:
                yield str(name), inner
