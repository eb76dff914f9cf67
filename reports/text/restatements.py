"""The changes to closed months, as a table for the terminal."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TextIO

from gpuledger.models.database import Row
from gpuledger.reports.formats import Unit
from gpuledger.reports.render.tables import text_table

_LABELS = ("month", "revision", "team", "category", "cause")
_PAYER = ("month", "team", "cost_centre")
_AMOUNTS = ("before", "after", "difference")


def write_changes(
    changes: Sequence[Row], adjustments: Sequence[Row], months_to_post: Sequence[str], out: TextIO
) -> None:
    paragraphs = []
    if adjustments:
        rows = [[*(row[label] for label in _PAYER), *_charges(row)] for row in adjustments]
        paragraphs.append(_table("What teams are charged, after sharing", _PAYER, rows))
    if changes:
        rows = [[*(row[label] for label in _LABELS), *_amounts(row)] for row in changes]
        paragraphs.append(_table("What changed in the ledger, before sharing", _LABELS, rows))
    elif adjustments:
        paragraphs.append("The ledger is as it was closed. Sharing or cost centres have changed.")
    else:
        paragraphs.append("No charge has changed, but an account, invoice or exchange rate has.")
    paragraphs += [
        f"`gpuledger report --month {month}` writes true-up.csv. Post it, then close {month} again."
        for month in months_to_post
    ]
    print("\n\n".join(paragraphs), file=out)


def _table(title: str, labels: Sequence[str], rows: list[list[object]]) -> str:
    headings = [*labels, *_AMOUNTS]
    lines = text_table(rows, headings, right_aligned=range(len(labels), len(headings)))
    return "\n".join([title, *lines])


def _charges(adjustment: Row) -> list[str]:
    unit = Unit(is_money=True, currency=adjustment["currency"])
    return [unit.cell(adjustment[name]) for name in ("closed_total", "current_total", "difference")]


def _amounts(change: Row) -> tuple[str, str, str]:
    if change["difference"] is None:
        return "", "", Unit(is_money=False).phrase(Decimal(change["unpriced_gpu_hours"]))
    unit = Unit(is_money=True, currency=change["currency"])
    before, after = change["cost_before"], change["cost_after"]
    return unit.cell(before), unit.cell(after), unit.cell(change["difference"])
