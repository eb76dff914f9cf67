"""What a check is, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Expectation:
    kind: str
    """Its class in Great Expectations."""
    column: str
    arguments: Mapping[str, Any]
    wording: str
    """Completes "must be"."""


@dataclass(frozen=True)
class Check:
    name: str
    view: str
    promise: str
    query: str
    """The frame that is validated. SQL boils a view down first, so a large ledger stays quick.
    A column named `subject` says what a row is about."""
    expectations: tuple[Expectation, ...]
    is_blocking: bool = False
    remedy: str = "This is a fault in gpuledger, not in your files. Please report it."


@dataclass(frozen=True)
class Outcome:
    check: Check
    problems: tuple[str, ...]

    @property
    def blocks(self) -> bool:
        return bool(self.problems) and self.check.is_blocking

    def describe(self) -> str:
        heading = f"{'FAIL' if self.blocks else 'WARN'}  {self.check.name}: {self.check.promise}"
        return "\n      ".join([heading, *self.problems, self.check.remedy])


def between(column: str, low: float | None = None, high: float | None = None) -> Expectation:
    limits = [
        f"{word} {limit:g}"
        for word, limit in (("at least", low), ("at most", high))
        if limit is not None
    ]
    return Expectation(
        "ExpectColumnValuesToBeBetween",
        column,
        {"min_value": low, "max_value": high},
        " and ".join(limits),
    )
