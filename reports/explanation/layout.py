"""Formats amounts, times, paragraphs and tables for `explain`."""

import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from gpuledger.reports.formats import Unit
from gpuledger.reports.render.tables import text_table

WIDTH = 100


def money(amount: Decimal | None, currency: str | None) -> str:
    return "no price" if amount is None else Unit(True, currency).cell(amount)


def duration(length: timedelta) -> str:
    seconds = round(length.total_seconds())
    if seconds < 60:
        return f"{seconds} s"
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours:,} h {minutes:02} min" if hours else f"{minutes} min"


def span(start: datetime, end: datetime) -> str:
    until = f"{end:%H:%M}" if start.date() == end.date() else f"{end:%Y-%m-%d %H:%M}"
    return f"{start:%Y-%m-%d %H:%M} to {until}"


def paragraph(text: str, indent: int = 2) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=margin,
        subsequent_indent=margin + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    return text_table(([cell or "" for cell in row] for row in rows), names, indent=2)
