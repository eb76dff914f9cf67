"""The first page, which must stand alone."""

from collections.abc import Iterator
from dataclasses import replace

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Row
from gpuledger.reports import findings, formats
from gpuledger.reports.categories import (
    outcome_label,
)
from gpuledger.reports.document import Block, Bullets, Heading, Section, Text, Tile, Tiles
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import actions, budgets, charts, movement, reconciliation, restatements
from gpuledger.reports.queries.figures import Figures, Part, Split
from gpuledger.reports.queries.finance_figures import Books, in_unit

_ACTIONS_SHOWN = 3
_STEPS_SHOWN = 3


def section(figures: Figures, part: Part, books: Books) -> Section:
    """The first currency's summary also carries the notes on the whole report."""
    is_first = part is figures.parts[0]
    blocks: list[Block] = []
    if is_first:
        blocks += _other_currencies(figures, books)
    if part.whole.by_category:
        blocks.append(Tiles(list(_tiles(figures, part, books, is_first))))
    blocks += _charts(part)
    if is_first and (best := actions.leading(figures.actions)[:_ACTIONS_SHOWN]):
        blocks += [Heading(actions.finding(figures.actions, figures.rates)), actions.table(best)]
        if not figures.month:
            blocks.append(Text(f"Based on {formats.month(best[0]['month'])}.", "note"))
    if is_first and (points := _cautions(figures, books)):
        blocks.append(Bullets("Before relying on these figures", points))
    if is_first and (steps := findings.next_steps(figures)[:_STEPS_SHOWN]):
        blocks.append(Bullets("To sharpen this report", steps))
    return Section("Summary", findings.headline(part), blocks)


def spend_tile(unit: Unit, whole: Split) -> Tile:
    if not unit.is_money:
        return Tile("GPU-hours", unit.cell(whole.total), "on no bill or rate card")
    bought = f"for {whole.gpu_hours:,.{0 if whole.gpu_hours >= 100 else 2}f} GPU-hours"
    return Tile("GPU spend", unit.cell(whole.total), bought if whole.gpu_hours else "")


def waste_tile(unit: Unit, whole: Split, note: str = "") -> Tile:
    if whole.waste is None:
        return Tile("Waste", "Not measured", "needs GPU samples or job records")
    if not whole.waste:
        return Tile("Waste", "None found", "in what could be observed")
    share = f"{formats.percent(whole.waste, whole.total)} of {unit.noun}"
    return Tile("Waste", unit.cell(whole.waste), note or share * (whole.total > 0))


def _tiles(figures: Figures, part: Part, books: Books, is_first: bool) -> Iterator[Tile]:
    unit, whole = part.unit, part.whole
    yield spend_tile(unit, whole)
    if unit.is_money:
        yield _change_tile(unit, in_unit(books.trend, unit))
    if unit.is_money and is_first:
        yield _budget_tile(books.budgets)
    yield waste_tile(unit, whole, _waste_split(part) if unit.is_money else "")
    if is_first:
        sampled, paid = figures.coverage("sampled_gpu_hours"), figures.coverage("gpu_hours")
        unseen = f"{formats.percent(whole.unobserved, whole.total)} of {unit.noun} is not observed"
        if sampled:
            note = "of GPU-hours have samples" + f"; {unseen}" * bool(whole.unobserved)
            yield Tile("Coverage", formats.percent(sampled, paid), note)
        else:
            yield Tile("Coverage", "No samples", unseen if whole.unobserved else "")
    if unit.is_money:
        yield Tile("Invoice", *reconciliation.verdict(unit, in_unit(books.invoices, unit)))


def _waste_split(part: Part) -> str:
    kinds = {"cash": "cash that could leave the bill", "capacity": "capacity already paid for"}
    found = part.waste_by_kind
    if len(found) == 1:
        return f"all of it is {kinds[next(iter(found))]}"
    cents = formats.cents_adding_up([split.total for split in found.values()])
    amounts = dict(zip(found, map(part.unit.cell, cents), strict=True))
    return "; ".join(f"{amounts[kind]} is {kinds[kind]}" for kind in kinds if kind in amounts)


def _change_tile(unit: Unit, trend: list[Row]) -> Tile:
    if not trend or trend[-1]["previous_cost"] is None:
        return Tile("Change", "Not known", "needs the month before")
    row = trend[-1]
    before = formats.short_month(formats.month_before(row["month"]))
    label = f"Change, {formats.short_month(row['month'])}"
    daily = movement.change(row["daily_cost"], row["previous_daily_cost"])
    if movement.compares_part_month(trend):
        return Tile(
            label, formats.sentence_case(daily), f"per day, on {before}; a month is partial"
        )
    whole = formats.sentence_case(movement.change(row["cost"], row["previous_cost"]))
    amounts = f"{unit.figure(row['cost'])}, from {unit.figure(row['previous_cost'])} in {before}"
    return Tile(label, whole, f"{amounts}; {daily} per day")


def _budget_tile(rows: list[Row]) -> Tile:
    overall = [row for row in rows if row["team"] is None]
    teams = [row for row in rows if row["team"] is not None and row["budget"]]
    if teams and not any(row["budget"] for row in overall):
        over = sum(budgets.excess(row) > 0 for row in teams)
        basis = "on the forecast" if teams[0]["days_left"] else "on the month's spend"
        return Tile(
            f"Budget, {formats.short_month(teams[0]['month'])}",
            f"{formats.counted(over, 'team')} over" if over else "None over",
            f"of {len(teams):,} with a budget, {basis}",
        )
    return budgets.tile(max(overall, key=lambda row: bool(row["budget"]), default=None))


def _charts(part: Part) -> Iterator[Block]:
    unit, whole = part.unit, part.whole
    if whole.waste is not None and (uses := _uses(part)):
        yield charts.ranked(f"How the {unit.noun} was used", uses, unit)
    if whole.unobserved <= whole.total / 2:
        return
    # If little waste was measured, show the most useful split of spend instead.
    outcomes = [
        replace(split, label=formats.sentence_case(outcome_label(split.label)))
        for split in part.outcomes
    ]
    choices = {"how the run ended": outcomes, "team": part.teams, "GPU model": part.gpu_models}
    for title, splits in choices.items():
        if len(splits) > 1 and Split.of_all("", splits).total > whole.total / 2:
            yield charts.ranked(f"{unit.noun} by {title}", splits, unit, most=5)
            return


def _uses(part: Part) -> list[Split]:
    def having(label: str, *names: str) -> Split:
        amounts = part.whole.by_category
        return Split(label, {name: amounts[name] for name in names if name in amounts})

    labels = {
        "cash": "Waste: cash",
        "capacity": "Waste: capacity" if part.unit.is_money else "Waste",
    }
    wastes = [
        Split(label, part.waste_by_kind[kind].by_category)
        for kind, label in labels.items()
        if kind in part.waste_by_kind
    ]
    others = [
        having("No waste found", "productive", "exploration", "headroom"),
        *(having(CATEGORIES[name].label, name) for name in ("overhead", "unobserved")),
    ]
    return [split for split in (*wastes, *others) if split.total]


def _other_currencies(figures: Figures, books: Books) -> Iterator[Block]:
    sentences = []
    if others := [part for part in figures.parts[1:] if part.whole.total]:
        amounts = [
            part.unit.phrase(part.whole.total) + ("" if part.unit.is_money else " with no price")
            for part in others
        ]
        sentences.append(f"Shown apart, and not in these figures: {'; '.join(amounts)}.")
    if books.converted:
        total = Unit(True, books.converted["currency"]).cell(books.converted["cost"])
        sentences.append(f"At the exchange rates given, all GPU spend comes to {total}.")
    if sentences:
        yield Text(" ".join(sentences))


def _cautions(figures: Figures, books: Books) -> list[str]:
    points = []
    for part in figures.parts:
        for basis, source in (
            ("estimate", "an estimate for hours not yet billed"),
            ("rate_card", "priced by the rate card or a contract, and is on no invoice"),
        ):
            if amount := part.by_basis.get(basis):
                points.append(f"{part.unit.phrase(amount)} of the spend is {source}.")
    for row in books.invoices:
        is_elsewhere = row["currency"] != figures.parts[0].unit.currency
        if is_elsewhere and row["invoice_total"] is not None and row["status"] != "tied":
            points.append("An invoice in another currency does not tie. See Reconciliation.")
            break
    if books.restatements:
        points.append(f"{restatements.finding(books)}. See Restatements.")
    if any(row["is_warning"] or row["kind"] == "file" for row in figures.notices):
        points.append("There are warnings about the input. See Method and data quality.")
    return points
