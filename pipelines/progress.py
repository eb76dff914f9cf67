"""How long work tells of its progress. The base class is silent; the CLI and Dagster extend it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    def note(self, message: str) -> None:
        """Something that was assumed or decided."""

    def warn(self, message: str) -> None:
        """Something that may make the answer wrong or incomplete."""

    def track(self, items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
        yield from items

    @contextmanager
    def working(self, description: str) -> Iterator[None]:
        yield
