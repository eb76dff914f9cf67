"""What a report says, free of any format. HTML and PDF both draw this, so they cannot differ.

Backticks mark code in `Text`, `Bullets` and a cell's `prose`. Users' names go everywhere else,
where all is literal.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuledger.models.categories import Hatch


@dataclass(frozen=True)
class Fill:
    """A colour, with a hatching that tells it from its neighbours in black and white."""

    colour: str
    hatch: Hatch = ""


@dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None
    """What a number sorts by."""
    note: str = ""
    prose: Sequence[str] = ()
    fill: Fill | None = None
    bar: float | None = None
    """From 0 to 1: draws the fill as a bar of that length, not as a swatch."""
    is_absent: bool = False
    is_strong: bool = False
    link: str = ""
    """An address within the HTML page."""


@dataclass(frozen=True)
class Column:
    title: str
    width: float = 0
    """Its share of the remaining width. With 0 it never wraps."""
    is_number: bool = True
    is_minor: bool = False
    """A phone shows it only on request."""


@dataclass(frozen=True)
class Line:
    cells: Sequence[Cell]
    style: Literal["", "sum", "detail", "rest"] = ""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    lines: Sequence[Line]
    is_sortable: bool = True
    kind: str = field(default="table", init=False)


@dataclass(frozen=True)
class Folded:
    """Detail that the HTML opens on request, and the PDF leaves out."""

    title: str
    table: Table
    kind: str = field(default="folded", init=False)


@dataclass(frozen=True)
class Series:
    name: str
    fill: Fill
    values: Sequence[float]
    texts: Sequence[str]
    bases: Sequence[float]
    """Where each bar starts."""


@dataclass(frozen=True)
class Chart:
    title: str
    is_horizontal: bool
    labels: Sequence[str]
    series: Sequence[Series]
    ticks: Sequence[tuple[float, str]]
    totals: Sequence[tuple[float, str]] = ()
    """For each label, where its bar ends and the figure to print there."""
    has_legend: bool = True
    kind: str = field(default="chart", init=False)


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Tiles:
    tiles: Sequence[Tile]
    kind: str = field(default="tiles", init=False)


@dataclass(frozen=True)
class Heading:
    text: str
    kind: str = field(default="heading", init=False)


@dataclass(frozen=True)
class Text:
    text: str
    style: Literal["", "note", "callout"] = ""
    kind: str = field(default="text", init=False)


@dataclass(frozen=True)
class Bullets:
    title: str
    points: Sequence[str]
    kind: str = field(default="bullets", init=False)


Block = Table | Folded | Chart | Tiles | Heading | Text | Bullets


@dataclass(frozen=True)
class Section:
    topic: str
    finding: str
    blocks: Sequence[Block]
    starts_page: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    period: str
    stamp: Sequence[str]
    """What every page carries beside the period: currency, basis, status and cut-off."""
    is_simulated: bool
    sections: Sequence[Section]
    footer: str
    team: str | None = None
    """Whose page it is. None for the finance copy."""
