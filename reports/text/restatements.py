"""The changes to closed months, as a table for the terminal."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TextIO

from gpuledger.models.database import Row
from gpuledger.reports.formats import Unit
from gpuledger.reports.render.tables import text_table

_LABELS = ("month", "revision", "team", "category", "cause")
_AMOUNTS = ("before", "after", "difference")


def write_restatement_table(changes: Sequence[Row], out: TextIO) -> None:
    rows = ([*(change[label] for label in _LABELS), *_amounts(change)] for change in changes)
    headings = [*_LABELS, *_AMOUNTS]
    for line in text_table(rows, headings, right_aligned=range(len(_LABELS), len(headings))):
        print(line, file=out)


def _amounts(change: Row) -> tuple[str, str, str]:
    if change["difference"] is None:
        return "", "", Unit(is_money=False).phrase(Decimal(change["unpriced_gpu_hours"]))
    unit = Unit(is_money=True, currency=change["currency"])
    before, after = change["cost_before"], change["cost_after"]
    return unit.cell(before), unit.cell(after), unit.cell(change["difference"])
