"""The cells and tables that several pages share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from itertools import compress

from gpuledger.models.categories import Category
from gpuledger.reports import formats
from gpuledger.reports.categories import (
    fill_of,
    label_of,
)
from gpuledger.reports.document import Cell, Column, Line, Table
from gpuledger.reports.formats import Unit
from gpuledger.reports.queries.figures import Figures, Split

DASH = Cell("\N{EN DASH}")
BLANK = Cell()

_PROVIDERS = {
    **{"aws": "AWS", "gcp": "Google Cloud", "azure": "Azure", "oracle": "Oracle"},
    **{"coreweave": "CoreWeave", "runpod": "RunPod"},
}


def provider_name(provider: str | None) -> str:
    if not provider:
        return "own or unbilled machines"
    return _PROVIDERS.get(provider) or formats.sentence_case(provider)


def commitment_name(kind: str | None) -> str:
    names = {"capacity_block": "Capacity Block", "committed_use": "committed use discount"}
    return names.get(kind or "") or (kind or "commitment").replace("_", " ")


def rounded(unit: Unit, value: Decimal) -> str:
    """To the whole unit from 100, for the opening pages."""
    return unit.figure(value, beside=Decimal(1000 if abs(value) >= 100 else 0))


def round_amount(unit: Unit, value: Decimal | None, is_change: bool = False) -> Cell:
    if not value:
        return DASH
    return Cell("+" * (is_change and value > 0) + rounded(unit, value), float(value))


def words(title: str, width: float = 1, is_minor: bool = False) -> Column:
    return Column(title, width, is_number=False, is_minor=is_minor)


def minor(title: str) -> Column:
    return Column(title, is_minor=True)


def absent(text: str) -> Cell:
    return Cell(text, is_absent=True)


def amount(unit: Unit, value: Decimal | None, otherwise: Cell = DASH, note: str = "") -> Cell:
    return Cell(unit.cell(value), float(value), note) if value else otherwise


def hours(value: float | None) -> Cell:
    return Cell(formats.hours(value), value) if value else DASH


def count(value: int | None) -> Cell:
    return Cell(f"{value:,}", value) if value else DASH


def share(part: Decimal | float | None, whole: Decimal | float | None) -> Cell:
    if not part or not whole or whole <= 0:
        return DASH
    return Cell(formats.percent(part, whole), float(part) / float(whole))


def month(text: str) -> Cell:
    return Cell(formats.short_month(text), int(text.replace("-", "")))


def day(value: date | None) -> Cell:
    return Cell(formats.day(value), value.toordinal()) if value else DASH


def known_amount(unit: Unit, value: Decimal | None, otherwise: str) -> Cell:
    """Prints zero as 0.00, for amounts that are known exactly, such as an invoice's."""
    return absent(otherwise) if value is None else Cell(unit.cell(value), float(value))


def waste_amount(unit: Unit, value: Decimal | None) -> Cell:
    return amount(unit, value, absent("not measured" if value is None else "none found"))


def why_none(figures: Figures, whole: Split, category: Category) -> Cell:
    """Says why a category is empty: none was found, or the data to find it is missing."""
    if figures.lacks_source_for(category.name):
        return absent(f"needs {category.needs}")
    if category.needs == "a bill":
        return absent("none found")
    is_unseen = category.needs == "GPU samples" and not figures.coverage("sampled_gpu_hours")
    return absent("not measured" if whole.waste is None or is_unseen else "none found")


def category_bar(category: Category, whole: Split) -> Cell:
    value = whole.by_category.get(category.name, 0)
    if value <= 0:
        return BLANK
    return Cell(fill=fill_of(category.name), bar=float(value / max(whole.by_category.values())))


def category_name(name: str) -> Cell:
    return Cell(label_of(name), fill=fill_of(name))


def without_empty_columns(table: Table) -> Table:
    kept = [
        any(line.cells[position] not in (BLANK, DASH) for line in table.lines)
        for position in range(len(table.columns))
    ]
    lines = [replace(line, cells=list(compress(line.cells, kept))) for line in table.lines]
    return replace(table, columns=list(compress(table.columns, kept)), lines=lines)


def split_table(
    title: str,
    splits: Sequence[Split],
    unit: Unit,
    name: Callable[[str], Cell] = Cell,
    most: int | None = None,
) -> Table:
    whole = Split.of_all("", splits)

    def line(split: Split, label: Cell) -> list[Cell]:
        gpu_hours = split.gpu_hours if unit.is_money else None
        return [
            label,
            hours(gpu_hours),
            amount(unit, split.total),
            waste_amount(unit, split.waste),
            share(split.waste, split.total),
            BLANK if whole.waste is None else share(split.unobserved, split.total),
        ]

    lines = [Line(line(split, name(split.label))) for split in splits[:most]]
    if rest := splits[len(lines) :]:
        others = Cell(formats.counted(len(rest), "other"))
        lines.append(Line(line(Split.of_all("", rest), others), "rest"))
    if len(splits) > 1:
        lines.append(Line(line(whole, Cell("Total")), "sum"))
    columns = [
        words(title),
        minor("GPU-hours"),
        Column(unit.column),
    ]
    columns += [Column("Of which waste"), Column("Waste share"), minor("Not monitored")]
    return without_empty_columns(Table(columns, lines))
