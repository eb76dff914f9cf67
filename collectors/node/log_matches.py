"""What one line of a log means: whether a pattern's match counts, and the numbers in it."""

from __future__ import annotations

import re

from gpuledger.collectors.node import log_patterns
from gpuledger.collectors.node.log_patterns import GENERIC, Pattern

MAX_STEP = 10**12
ROUTINE = {"step", "epoch", "bar", "loss", "setting"}
_MAX_ELAPSED_MS = 10**11
_SCALES = {"k": 1e3, "m": 1e6}

_METRIC = re.compile(log_patterns.METRIC, re.IGNORECASE)
NOT_TRAINING = re.compile(log_patterns.NOT_TRAINING, re.IGNORECASE)
_EPOCH_HEADING = re.compile(log_patterns.EPOCH_HEADING, re.IGNORECASE)
_NOT_AN_EVENT = re.compile(log_patterns.NOT_AN_EVENT, re.IGNORECASE)
_CHECKPOINT_STEP = re.compile(log_patterns.CHECKPOINT_STEP, re.IGNORECASE)
_CHECKPOINT_FOLDER = re.compile(log_patterns.CHECKPOINT_FOLDER, re.IGNORECASE)
_CHECKPOINT_EPOCH = re.compile(log_patterns.CHECKPOINT_EPOCH, re.IGNORECASE)


def is_training(line: str, pattern: Pattern, match: re.Match[str], has_bar: bool) -> bool:
    if pattern.rank != GENERIC:
        return True
    if NOT_TRAINING.search(line, max(0, match.start() - 30), match.start()):
        return False
    is_heading = pattern.kind == "epoch" and (
        match["total"]
        or len(line) - len(match[0]) < 4
        or _EPOCH_HEADING.search(line, 0, match.start())
    )
    return bool(has_bar or is_heading or _METRIC.search(line))


def is_denied(line: str, pattern: Pattern, match: re.Match[str]) -> bool:
    is_worded_freely = pattern.rank == GENERIC and pattern.kind not in ROUTINE
    return is_worded_freely and bool(_NOT_AN_EVENT.search(line, 0, match.start()))


def count_of(text: str) -> int:
    text = text.replace(",", "").lower()
    count = round(float(text.rstrip("km")) * _SCALES.get(text[-1:], 1))
    if not 0 <= count < MAX_STEP:
        raise ValueError(text)
    return count


def within_limit(duration_ms: float) -> int:
    if not 0 <= duration_ms < _MAX_ELAPSED_MS:
        raise ValueError(duration_ms)
    return round(duration_ms)


def groups_of(match: re.Match[str]) -> dict[str, int]:
    groups = {name: count_of(text) for name, text in match.groupdict().items() if text}
    if "next_step" in groups:
        return {"step": max(0, groups["next_step"] - 1)}
    return {unit: groups[unit] for unit in ("step", "epoch") if unit in groups}


def named_in(line: str, match: re.Match[str]) -> dict[str, int]:
    """The step and epoch of the checkpoint that a line is about. A folder's name may hold other
    numbers, so words count before paths, and otherwise the last mention."""
    named = {}
    for unit, regex in (
        ("step", _CHECKPOINT_FOLDER),
        ("step", _CHECKPOINT_STEP),
        ("epoch", _CHECKPOINT_EPOCH),
    ):
        mentions = regex.finditer(line, max(0, match.start() - 120), match.end() + 400)
        for mention in sorted(mentions, key=lambda each: " " in each[0].strip()):
            named[unit] = int(mention[mention.lastindex or 0])
    return {**named, **groups_of(match)}
