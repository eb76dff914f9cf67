"""The first page, which must stand alone."""

from collections.abc import Iterator
from decimal import Decimal

from gpuledger.models.categories import CATEGORIES
from gpuledger.reports import findings, formats
from gpuledger.reports.categories import fill_of, label_of, meaning_of
from gpuledger.reports.document import (
    Block,
    Bullets,
    Cell,
    Column,
    Heading,
    Line,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
)
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import (
    actions,
    budgets,
    movement,
    outlook,
    reconciliation,
    restatements,
)
from gpuledger.reports.pages import elements as put
from gpuledger.reports.queries.figures import Figures, Part, Split
from gpuledger.reports.queries.finance_figures import Books, in_unit, total_of

_ACTIONS_SHOWN = 3
_LEADING_WASTE = ("idle", "over_provisioning", "oom_retry", "ablation_tax")


def section(figures: Figures, part: Part, books: Books) -> Section:
    """The first currency's summary also carries the notes on the whole report."""
    unit, is_first = part.unit, part is figures.parts[0]
    blocks: list[Block] = []
    if is_first:
        blocks += _scope(figures)
    if part.whole.by_category:
        blocks.append(Tiles(list(_tiles(part, books, is_first))))
        blocks += reconciliation.in_a_sentence(part, in_unit(books.invoices, unit))
        blocks.append(_waste(figures, part))
    if is_first and any(row["monthly_saving"] for row in figures.actions):
        blocks.append(Heading(actions.finding(figures.actions, figures.rates)))
        blocks += actions.tables(figures.actions, _ACTIONS_SHOWN)
        month = formats.month(figures.actions[0]["month"])
        blocks.append(
            Text(
                f"Based on {month}. Savings come from better prices as well as from less waste.",
                "note",
            )
        )
    if points := list(outlook.decisions(part, books)) if unit.is_money else []:
        blocks.append(Bullets("Commitments", [point.replace("`", "'") for point in points]))
    if is_first and (points := _cautions(figures, books)):
        blocks.append(Bullets("Before relying on these figures", points))
    return Section("Summary", findings.headline(part), blocks)


def spend_tile(unit: Unit, whole: Split) -> Tile:
    if not unit.is_money:
        return Tile("GPU-hours", unit.cell(whole.total), "on no bill or rate card")
    bought = f"for {whole.gpu_hours:,.{0 if whole.gpu_hours >= 100 else 2}f} GPU-hours"
    return Tile("GPU spend", unit.figure(whole.total), bought if whole.gpu_hours else "")


def waste_tile(unit: Unit, whole: Split) -> Tile:
    if whole.waste is None:
        return Tile("Waste", "Not measured", "needs GPU samples or job records")
    if not whole.waste:
        return Tile("Waste", "None found", "in what could be observed")
    share = f"{formats.percent(whole.waste, whole.total)} of {unit.noun}"
    return Tile("Waste", unit.figure(whole.waste), share * (whole.total > 0))


def _tiles(part: Part, books: Books, is_first: bool) -> Iterator[Tile]:
    unit = part.unit
    yield spend_tile(unit, part.whole)
    yield waste_tile(unit, part.whole)
    if unit.is_money:
        yield Tile("Invoice", *reconciliation.verdict(unit, in_unit(books.invoices, unit)))
        yield _change_tile(unit, books)
        if is_first:
            yield budgets.company_tile(books.budgets)
        yield outlook.forecast_tile(unit, books)


def _change_tile(unit: Unit, books: Books) -> Tile:
    if not books.movers or not (teams := books.movers.of("team", unit.currency)):
        return Tile("Change", "Not known", "needs the month before")
    month, days = books.movers.month, books.movers.days
    now, before = total_of(teams, "now"), total_of(teams, "before")
    earlier = formats.short_month(formats.month_before(month))
    span = f"{formats.counted(days, 'day')} at the pace of " if days else ""
    return Tile(
        f"Change, {formats.short_month(month)}",
        formats.sentence_case(movement.change(now, before)),
        f"{unit.figure(now)}, from {unit.figure(before)} in {span}{earlier}",
    )


def _waste(figures: Figures, part: Part) -> Table:
    unit, whole = part.unit, part.whole

    def line(name: Cell, meaning: str, amount: Decimal | None, otherwise: Cell) -> list[Cell]:
        figure = put.round_amount(unit, amount) if amount else otherwise
        return [name, Cell(note=meaning), figure, put.share(amount, whole.total)]

    lines = [
        Line(
            line(
                Cell(label_of(name), fill=fill_of(name)),
                meaning_of(name),
                whole.by_category.get(name),
                put.why_none(figures, whole, CATEGORIES[name]),
            )
        )
        for name in _LEADING_WASTE
    ]
    others = {
        label_of(name): amount
        for name, amount in whole.by_category.items()
        if CATEGORIES[name].is_waste and name not in _LEADING_WASTE and amount
    }
    if others:
        kinds, amount = ", ".join(sorted(others)).capitalize(), sum(others.values(), Decimal(0))
        lines.append(Line(line(Cell("Other waste"), kinds, amount, put.DASH), "rest"))
    none = put.waste_amount(unit, whole.waste)
    lines.append(Line(line(Cell("All waste"), "", whole.waste, none), "sum"))
    columns = [put.words("Kind of waste"), put.words("", 2.2, is_minor=True)]
    return Table([*columns, Column(unit.column), Column("Share")], lines, is_sortable=False)


def _scope(figures: Figures) -> Iterator[Block]:
    sentences = []
    if not figures.month:
        sentences.append(
            "Not for posting: this covers all months. Post from each month's own report."
        )
    if others := [part for part in figures.parts[1:] if part.whole.total]:
        amounts = [
            part.unit.phrase(part.whole.total)
            + (" with no exchange rate" if part.unit.is_money else " with no price")
            for part in others
        ]
        sentences.append(f"Shown apart, and not in these figures: {'; '.join(amounts)}.")
    if sentences:
        yield Text(" ".join(sentences))


def _cautions(figures: Figures, books: Books) -> list[str]:
    points, first = [], figures.parts[0]
    if books.restatements or books.adjustments:
        points.append(f"{restatements.finding(books)}. See the appendix on restatements.")
    for row in books.invoices:
        is_elsewhere = row["currency"] != first.unit.currency
        if is_elsewhere and row["invoice_total"] is not None and row["status"] != "tied":
            points.append("An invoice in another currency does not tie.")
            break
    if first.unit.is_money and not first.bill and first.whole.total:
        points.append("The spend is an estimate from prices, and is on no invoice.")
    sentences = findings.missing_evidence(figures)
    if first.whole.waste is not None and first.whole.unobserved > 0:
        share = formats.percent(first.whole.unobserved, first.whole.total)
        sentences.insert(0, f"{share} of {first.unit.noun} was not monitored, and may hide waste.")
    if any(row["is_warning"] or row["kind"] == "file" for row in figures.notices):
        sentences.append("The last appendix lists warnings about the input.")
    return points + [" ".join(sentences)] * bool(sentences)
