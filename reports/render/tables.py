"""Rows as a text table, CSV or JSON. Money keeps every digit in all three."""

import csv
import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import starmap
from typing import Any, TextIO

Rows = Iterable[Sequence[Any]]


def printable(text: str) -> str:
    """Escapes control characters, so that a name cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def text_table(
    rows: Rows,
    headings: Sequence[str] = (),
    right_aligned: Collection[int] = (),
    indent: int = 0,
) -> list[str]:
    """The lines of a table for the terminal. Columns that hold numbers are aligned right too."""
    values = list(rows)
    right_aligned = {*right_aligned} | {
        position
        for row in values
        for position, value in enumerate(row)
        if isinstance(value, int | float | Decimal)
    }
    lines = [
        ["NULL" if value is None else printable(_text(value)).replace("\n", "\\n") for value in row]
        for row in ([headings, *values] if headings else values)
    ]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    if headings:
        lines.insert(1, ["-" * width for width in widths])

    def padded(position: int, cell: str) -> str:
        padding = " " * (widths[position] - _width(cell))
        return padding + cell if position in right_aligned else cell + padding

    return [" " * indent + "  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines]


def write_table(names: Sequence[str], rows: Rows, out: TextIO) -> None:
    out.writelines(f"{line}\n" for line in text_table(rows, names))


def write_csv(names: Sequence[str], rows: Rows, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_csv_cell, names))  # a pivot makes headings of users' names
    writer.writerows(map(_csv_cell, row) for row in rows)


def write_json(names: Sequence[str], rows: Rows, out: TextIO) -> None:
    # A repeated key would silently lose a column.
    keys: list[str] = []
    for number, name in enumerate(names, start=1):
        key = name
        while key in keys or (key != name and key in names):
            key += f"_{number}"
        keys.append(key)
    separator = "\n"
    out.write("[")
    for row in rows:
        out.write(separator + _json(dict(zip(keys, row, strict=True))))
        separator = ",\n"
    out.write("\n]\n")


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return _json(value) if isinstance(value, list | tuple | dict) else str(value)


def _csv_cell(value: object) -> str:
    if isinstance(value, str) and re.match(r"[=@\t\r]|[-+](?![\d.]*$)", value):
        return "'" + value  # or a spreadsheet would run it as a formula
    return "" if value is None else _text(value)


def _json(value: object) -> str:
    """`json` can write a decimal only through a float, which would change its digits."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(str(k))}: {_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return _text(value)
    if isinstance(value, date | time):
        return f'"{value.isoformat()}"'
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return json.dumps(value, ensure_ascii=False, default=str)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
