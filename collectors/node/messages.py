"""Errors and warnings on a GPU host."""

from __future__ import annotations

import os
from contextlib import suppress


class NodeError(Exception):
    """An error that the user can fix. The text names the place, cause and remedy."""


def printable(text: str) -> str:
    """Names come from other people's processes, so remove terminal control characters."""
    return "".join(char if char.isprintable() else "?" for char in text)


def say(message: str) -> None:
    # Unbuffered, since helper processes leave without flushing, and stderr may be closed or full.
    with suppress(OSError):
        os.write(2, f"gpuledger: {printable(message)}\n".encode())


class Warnings:
    """Gives each warning once, however often its cause recurs."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, topic: str, message: str) -> None:
        if topic not in self._given:
            self._given.add(topic)
            say(f"warning: {message}")

    def forget(self, topic: str) -> None:
        """The cause has gone, so warn again if it returns."""
        self._given.discard(topic)
