"""Whether the period is closed, and what has changed in closed months."""

from collections import defaultdict
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import Cell, Column, Line, Section, Table, Text
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import elements as put
from gpuledger.reports.queries.figures import Figures
from gpuledger.reports.queries.finance_figures import Books, total_of

_TOPIC = "Restatements"
_CHANGES_SHOWN = 25
_CAUSES = {
    "provider_bill": "The provider's bill",
    "late_usage": "Late usage data",
    "changed_rules": "Changed rules",
}


def status(figures: Figures, books: Books, revision: int | None) -> str:
    latest = {row["month"]: row["revision"] for row in books.closings if row["is_latest"]}
    restated = {row["month"] for row in (*books.restatements, *books.adjustments)}
    if figures.month and revision:
        if revision < latest[figures.month]:
            return f"Closed, revision {revision}, superseded by revision {latest[figures.month]}"
        return f"Closed, revision {revision}{', restated since' * (figures.month in restated)}"
    if figures.month or not latest:
        return "Draft, no revision yet"
    months = {split.label for part in figures.parts for split in part.months}
    opening = "Draft" if months - latest.keys() else "Closed"
    if len(latest) > 2:
        closed = f"{len(latest):,} months closed, at their latest revisions"
    else:
        closed = ", ".join(
            f"{formats.short_month(month)} closed at revision {number}"
            for month, number in latest.items()
        )
    return f"{opening}: {closed}{', restated since' * bool(restated)}"


def finding(books: Books) -> str:
    changes = books.restatements or books.adjustments
    if not changes:
        return "No closed month has changed" if books.closings else "No month is closed yet"
    months = sorted({row["month"] for row in changes})
    subject = (
        f"{formats.month(months[0])} has" if len(months) == 1 else f"{len(months)} months have"
    )
    net: dict[str | None, Decimal] = defaultdict(Decimal)
    for row in changes:
        net[row["currency"]] += row["difference"] or 0
    sums = [
        Unit(True, currency).change(amount)
        for currency, amount in net.items()
        if formats.to_cents(amount)
    ]
    if sums:
        return f"{subject} changed by {' and '.join(sums)} since the close"
    return f"{subject} changed since the close, but not in total cost"


def section(books: Books) -> Section:
    closed = [
        f"{formats.month(row['month'])} was closed on {formats.day(row['closed_at'])}, as revision "
        f"{row['revision']}."
        for row in books.closings
        if row["is_latest"]
    ]
    if not closed:
        text = "Closing a month freezes its figures. Any later change to it is then listed here."
        return Section(_TOPIC, finding(books), [Text(text)])
    if not books.restatements:
        moved = ["Cost has moved between teams or cost centres, as the true-up journal shows."]
        closed += moved * bool(books.adjustments)
        return Section(_TOPIC, finding(books), [Text(" ".join(closed[-3:])), *_true_ups(books)])
    changes = sorted(books.restatements, key=lambda row: -abs(row["difference"] or 0))
    lines = [_line(row) for row in changes[:_CHANGES_SHOWN]]
    if rest := changes[_CHANGES_SHOWN:]:
        for currency in dict.fromkeys(row["currency"] for row in rest):
            rows = [row for row in rest if row["currency"] == currency]
            others = Cell(formats.counted(len(rows), "smaller change"))
            net = put.amount(Unit(True, currency), total_of(rows, "difference"))
            lines.append(Line([put.BLANK, others, *[put.BLANK] * 4, net], "rest"))
    columns = [Column("Month", is_number=False), put.words("Cause"), put.words("Team")]
    columns += [put.words("Category", is_minor=True), put.minor("Before"), put.minor("After")]
    explanation = Text(
        f"{' '.join(closed[-3:])} A closed month's own figures stay as closed, though a later "
        "month is compared with the changed ones. Closing again takes the changes into a new "
        "revision.",
        "note",
    )
    return Section(
        _TOPIC,
        finding(books),
        [*_true_ups(books), Table([*columns, Column("Change")], lines), explanation],
    )


def _true_ups(books: Books) -> list[Table]:
    """What finance posts: the change to each team's charge, after sharing."""
    changes = sorted(books.adjustments, key=lambda row: -abs(row["difference"] or 0))
    lines = [
        Line(
            [
                put.month(row["month"]),
                Cell(row["team"]),
                Cell(row["cost_centre"] or ""),
                put.amount(Unit(True, row["currency"]), row["difference"]),
            ]
        )
        for row in changes[:_CHANGES_SHOWN]
    ]
    if rest := len(changes) - len(lines):
        others = Cell(formats.counted(rest, "smaller change"))
        lines.append(Line([put.BLANK, others, put.BLANK, put.BLANK], "rest"))
    columns = [Column("Month", is_number=False), put.words("Team"), put.words("Cost centre")]
    return [Table([*columns, Column("True-up to post")], lines)] if lines else []


def _line(row: Row) -> Line:
    unit, category = Unit(True, row["currency"]), row["category"]
    hours = row["unpriced_gpu_hours"]
    in_hours = Cell(f"{hours:+,.2f} GPU-hours") if hours else put.DASH
    return Line(
        [
            put.month(row["month"]),
            Cell(_CAUSES.get(row["cause"]) or row["cause"]),
            Cell(row["team"]),
            Cell("Not GPUs") if category == "non_gpu" else put.category_name(category),
            put.amount(unit, row["cost_before"]),
            put.amount(unit, row["cost_after"]),
            put.amount(unit, row["difference"], in_hours),
        ]
    )
