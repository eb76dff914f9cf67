"""Spoils valid inputs at random: by their structure, or by their bytes."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass

# Values that no encoder would write. Each stands in as a word until its document is text.
_RAW = {
    b"RAWdeep": b"[" * 300 + b"]" * 300,
    b"RAWdeeper": b"[" * 950 + b"]" * 950,
    b"RAWdeepest": b"[" * 50_000 + b"]" * 50_000,
    b"RAWdigits": b"9" * 5000,
    b"RAWsurrogate": rb'"a\ud800"',
    b"RAWexponent": b"1e999999999",
    b"RAWcycle": b"&cycle [*cycle]",
}
_RAW_WORD = re.compile(rb'"?(RAW[a-z]+)"?')
_NUMBERS = [
    *(0, -1, 0.5, 1e-320, 255, 2**15, 999_999_999, 2**31, 4e9, 10**13, 2**63, -(2**63), 10**30),
    *(1e308, 10**400, float("nan"), float("inf"), float("-inf")),
]
_TIMES = [
    *("0001-01-01T00:00:00+14:00", "1969-12-31T23:59:59Z", "2026-02-30T25:00:00Z", "2026-13"),
    *("2026-03-01T00:00:00Z", "2190-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "infinity"),
]
_TEXTS = [
    *(
        "",
        " ",
        "\0",
        "a\nb",
        "'",
        '"',
        "\\",
        "/",
        ".",
        "../..",
        "*",
        "[",
        "{",
        "%s",
        "²",
        "٣",
        "😀",
    ),
    *("\x1b[2J", "x" * 5000, "999999999k", "0g.0gb", "n[1-999999999]", "0-999999999", "~nobody"),
]
_OTHERS = [None, True, [], {}, [None], [[1]], ["a", 1], {"a": None}, *map(bytes.decode, _RAW)]
_BYTES = [b"\0", b"\xff", b"\xed\xa0\x80", b"\r", b"\n", b'"', b"\\", b",", b"|", b"[", b"{", b"-"]


@dataclass(frozen=True)
class Document:
    """Dicts, lists and plain values, and how they are written."""

    tree: object
    encode: Callable[[object], str | bytes]

    def as_bytes(self, tree=None):
        content = self.encode(self.tree if tree is None else tree)
        if isinstance(content, bytes):
            return content
        return _RAW_WORD.sub(lambda word: _RAW.get(word[1], word[0]), content.encode())

    def mutated(self, random):
        if random.random() < 0.25:
            return _with_other_bytes(self.as_bytes(), random)
        tree = copy.deepcopy(self.tree)
        for _ in range(random.choice([1, 1, 2, 3])):
            if places := list(_places(tree)):
                _change(*random.choice(places), random)
        return self.as_bytes(tree)


def _places(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _places(tree[key])


def _change(parent, key, random):
    old, chance = parent[key], random.random()
    if chance < 0.1:
        del parent[key]
    elif chance < 0.5 and isinstance(old, int | float):
        parent[key] = random.choice(_NUMBERS)
    elif chance < 0.5 and isinstance(old, str):
        parent[key] = _text_like(old, random)
    elif chance < 0.3 and isinstance(old, list):
        old += copy.deepcopy(old)
    else:
        parent[key] = copy.deepcopy(random.choice(random.choice([_NUMBERS, _TEXTS, _OTHERS])))


def _text_like(text, random):
    """It passes the first checks, and so reaches further."""
    if re.match(r"\d{4}-\d\d", text):
        return random.choice(_TIMES)
    if (numbers := list(re.finditer(r"\d+", text))) and random.random() < 0.7:
        start, end = random.choice(numbers).span()
        return f"{text[:start]}{random.choice(_NUMBERS)}{text[end:]}"
    return random.choice([*_TEXTS, *["RAWsurrogate"] * 4])


def _with_other_bytes(content, random):
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randrange(len(content) + 1)
        end = start + random.choice([0, 1, 1, 8, 80])
        flipped = bytes(byte ^ 1 << random.randrange(8) for byte in content[start : start + 1])
        middle = random.choice([b"", flipped, content[start:end] * 2, random.choice(_BYTES)])
        content = content[:start] + middle + (content[end:] if random.random() < 0.9 else b"")
    return content
