"""What a trainer's configuration says of its length and its saves."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

# In each list, the first that is set counts.
_TOTALS = {
    "step": (
        *("total_steps", "max_steps", "train_iters", "max_iter", "max_iters", "max_update"),
        *("max_train_steps", "num_train_steps", "total_training_steps"),
    ),
    "epoch": ("max_epochs", "total_epochs", "num_train_epochs", "num_epochs", "n_epochs", "epochs"),
}
_INTERVALS = {
    "step": (
        *("save_steps", "save_interval_updates", "checkpointing_steps", "checkpoint_period"),
        *("every_n_train_steps", "save_every_n_steps", "period"),
    ),
    # Not YOLO's `save_period`: it saves every epoch, and that only adds copies.
    "epoch": ("save_every_n_epochs", "period"),
}
# These count steps only in the trainer that has the other setting: Megatron and verl.
_INTERVALS_WITH = {"save_interval": "train_iters", "save_freq": "ppo_epochs"}
_SAVING_OFF = {
    "save_strategy": "no",
    "enable_checkpointing": "false",
    "enable_checkpoint": "false",
    "no_save": "true",
    "save_folder": "none",
}
_STARTING_WEIGHTS = ("model_name_or_path", "_name_or_path", "resume_from_checkpoint")
NAMES = frozenset(
    (
        *(name for names in (*_TOTALS.values(), *_INTERVALS.values()) for name in names),
        *(*_INTERVALS_WITH, *_INTERVALS_WITH.values(), *_SAVING_OFF, *_STARTING_WEIGHTS),
        *("tokens_per_step", "global_batch_size", "seq_length", "max_steps_per_epoch"),
    )
) - {"period", "save_folder"}  # too vague, unless a pattern gives them

# As a flag, in a dump of a dictionary or of YAML, or in Megatron's dotted table.
_SETTING = re.compile(
    rf"(?<![\w-])(?:(?P<flag>--)|)(?P<name>{'|'.join(sorted(NAMES)).replace('_', '[_-]')})"
    r"""['"]?(?:\s*[:=]\s*| \.{3,} |(?(flag)\s+|(?!)))['"<]?(?P<value>[\w./+-]{1,200})""",
    re.IGNORECASE,
)
WORDS = ("step", "iter", "epoch", "update", "save", "checkpoint", "batch", "seq")


def settings_in(text: str) -> Iterator[tuple[str, str]]:
    for match in _SETTING.finditer(text):
        yield match["name"].lower().replace("-", "_"), match["value"]


def _number(settings: Mapping[str, str], *names: str) -> float | None:
    for name in names:
        try:
            number = float(settings.get(name, "").replace(",", ""))
        except ValueError:
            continue
        if 0 < number < 1e12:
            return number
    return None


def _word(settings: Mapping[str, str], name: str) -> str:
    """An enum prints as `IntervalStrategy.NO`."""
    return settings.get(name, "").rpartition(".")[2].lower()


def total(settings: Mapping[str, str], unit: str) -> int | None:
    number = _number(settings, *_TOTALS[unit])
    per_epoch, epochs = _number(settings, "max_steps_per_epoch"), _number(settings, "epochs")
    if unit == "step" and not number and per_epoch and epochs:
        number = per_epoch * epochs
    return math.ceil(number) if number else None


def save_interval(settings: Mapping[str, str], unit: str, total_steps: int | None) -> int | None:
    strategy = _word(settings, "save_strategy")
    if strategy == "epoch" and unit == "step":
        epochs = _number(settings, *_TOTALS["epoch"])
        is_by_epochs = epochs and not _number(settings, "max_steps")
        return math.ceil(total_steps / epochs) if total_steps and epochs and is_by_epochs else None
    if strategy not in ("", "steps") or is_saving_off(settings):
        return None
    known = [name for name, other in _INTERVALS_WITH.items() if other in settings]
    interval = _number(settings, *_INTERVALS[unit], *(known if unit == "step" else ()))
    if interval and interval < 1:  # Hugging Face's Trainer takes a share of the total
        interval *= total_steps or 0
    return math.ceil(interval) if interval else None


def is_saving_off(settings: Mapping[str, str]) -> bool | None:
    stated = [_word(settings, name) == off for name, off in _SAVING_OFF.items() if name in settings]
    return any(stated) if stated else None


def tokens_per_step(settings: Mapping[str, str]) -> float | None:
    batch, length = _number(settings, "global_batch_size"), _number(settings, "seq_length")
    return _number(settings, "tokens_per_step") or (batch * length if batch and length else None)


def starts_from_a_checkpoint(settings: Mapping[str, str]) -> bool:
    """It may then build on earlier work, even though it counts its steps from 1."""
    return any(re.search(r"checkpoint-\d", settings.get(name, "")) for name in _STARTING_WEIGHTS)
