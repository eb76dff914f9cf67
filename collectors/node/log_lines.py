"""Splits a log of any size into lines, and finds the patterns in each."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from gpuledger.collectors.node.log_patterns import PATTERNS, Pattern

# Enough for a trainer's whole configuration, which some print on one line.
MAX_LINE_BYTES = 1 << 15
_MAX_MATCHED_CHARS = 2000
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x08+")
_NOT_SHAPE = b"0123456789 .-+#=>" + bytes(range(128, 256))
_MAX_SHAPES = 20_000
# After this many routine lines one in two is read, after twice as many one in three, and so on.
_ROUTINE_LINES_READ = 10_000
_LAST_SKIPPED_READ = 8


class LineSplitter:
    """Passes on every telling line of a stream, and a sample of a long log's routine lines.

    `take` gets a line and its number, and says whether it was routine: a step, or nothing. Lines
    that differ only in their numbers have the same shape, and are then taken to be routine too.
    """

    def __init__(self, take: Callable[[str, int], bool]) -> None:
        self._take = take
        self.line_count = 0
        self._rest = b""
        self._is_routine: dict[int, bool] = {}
        self._routine_count = self._to_skip = 0
        self._skipped: deque[tuple[bytes, int]] = deque(maxlen=_LAST_SKIPPED_READ)

    def feed(self, chunk: bytes) -> None:
        text = (self._rest + chunk).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        whole, line_end, rest = text.rpartition(b"\n")
        self._rest = rest[:MAX_LINE_BYTES]
        if not line_end:
            return
        shapes = map(hash, whole.translate(None, _NOT_SHAPE).split(b"\n"))
        number, is_routine = self.line_count, self._is_routine
        for line, shape in zip(whole.split(b"\n"), shapes):  # noqa: B905 (Python 3.9)
            if not line:
                continue
            number += 1
            if is_routine.get(shape):
                self._routine_count += 1
                if self._to_skip:
                    self._to_skip -= 1
                    self._skipped.append((line, number))
                    continue
                self._to_skip = self._routine_count // _ROUTINE_LINES_READ
                self._skipped.clear()
            else:
                self._read_skipped()
            is_routine[shape] = self._read(line, number) and is_routine.get(shape, True)
        self.line_count = number
        if len(is_routine) > _MAX_SHAPES:
            is_routine.clear()

    def end_line(self) -> None:
        self.feed(b"\n")
        self._read_skipped()

    def _read_skipped(self) -> None:
        while self._skipped:
            self._read(*self._skipped.popleft())

    def _read(self, line: bytes, number: int) -> bool:
        text = line[:MAX_LINE_BYTES].decode(errors="replace")
        return self._take(_COLOUR.sub("", text).strip(), number)


class Matcher:
    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._patterns = [(each, re.compile(each.regex, re.IGNORECASE)) for each in patterns]
        self._by_word: dict[str, list[int]] = {}
        for position, (pattern, _) in enumerate(self._patterns):
            for word in pattern.words.split() or [""]:
                self._by_word.setdefault(word, []).append(position)

    def matches(self, line: str) -> list[tuple[Pattern, re.Match[str]]]:
        line = line[:_MAX_MATCHED_CHARS]
        lower = line.lower()
        positions = {each for word, some in self._by_word.items() if word in lower for each in some}
        tried = (self._patterns[position] for position in sorted(positions))
        return [(pattern, match) for pattern, regex in tried if (match := regex.search(line))]


@lru_cache(maxsize=4)
def _matcher(own: tuple[Pattern, ...]) -> Matcher:
    return Matcher((*own, *PATTERNS))


def matcher_with(own: Sequence[Pattern]) -> Matcher:
    """The user's own patterns come first, so they win."""
    return _matcher(tuple(own))
