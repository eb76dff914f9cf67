"""What to do, and whether last month's actions worked."""

from collections.abc import Iterator, Sequence

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import (
    Block,
    Cell,
    Column,
    Folded,
    Heading,
    Line,
    Section,
    Table,
    Text,
)
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages import movement
from gpuledger.reports.queries.figures import Figures
from gpuledger.reports.queries.finance_figures import in_unit, total_of
from gpuledger.reports.queries.savings import total_savings
from gpuledger.reports.text import advice

_ACTIONS_SHOWN = 10
_ACTIONS_FOLDED = 200


def section(figures: Figures) -> Section:
    blocks: list[Block] = [why_none(figures)]
    if figures.actions:
        month = formats.month(figures.actions[0]["month"])
        note = (
            f"Based on {month}. The savings do not overlap. Cash is what the bill would fall by; "
            "capacity is paid for either way, and is freed for other work. Each team's page says "
            "how to act."
        )
        if unpriced := sum(not row["monthly_saving"] for row in figures.actions):
            note += f" No total includes the {formats.counted(unpriced, 'action')} with no figure."
        blocks = [
            *tables(figures.actions, _ACTIONS_SHOWN, has_evidence=True),
            Text(note, "note"),
            Folded("For engineers: the actions in full", _in_full(figures.actions)),
        ]
    blocks += _spot(figures.spot_results)
    blocks += _follow_up(leading(figures.earlier_actions)[:_ACTIONS_SHOWN])
    return Section("Actions", finding(figures.actions, figures.rates), blocks)


def finding(actions: Sequence[Row], rates: Sequence[Row] = ()) -> str:
    """Takes all the actions, not only those shown, so that every page has the same total."""
    if not actions:
        return "There is no action to propose yet"
    if not any(row["monthly_saving"] for row in actions):
        count = formats.counted(len(actions), "action")
        return f"{count} would cut waste, by an amount not yet known"
    return advice.headline(actions, rates)


def leading(actions: Sequence[Row]) -> list[Row]:
    return [row for row in actions if not row["is_folded"]] or list(actions)


def why_none(figures: Figures) -> Text:
    lacking = [source for source in ("GPU samples", "job records") if source not in figures.sources]
    if lacking:
        return Text(f"Finding savings needs {' and '.join(lacking)}.", "callout")
    return Text("No waste in this period was large or regular enough to act on.", "callout")


def tables(actions: Sequence[Row], most: int, has_evidence: bool = False) -> Iterator[Table]:
    """The largest priced actions, and a line for the rest, so that the total is the heading's."""
    for total in total_savings(actions):
        unit, shown = Unit(True, total.currency), leading(total.actions)[:most]
        lines = []
        for row in shown:
            evidence = (row["evidence"] or "").replace("held by no run", "not given to any job")
            title = Cell(row["title"], note=evidence * has_evidence, is_strong=has_evidence)
            lines.append(Line([title, Cell(row["team"] or ""), *_gains(unit, [row])]))
        if rest := [row for row in total.actions if row not in shown]:
            others = Cell(formats.counted(len(rest), "smaller action"))
            lines.append(Line([others, put.BLANK, *_gains(unit, rest)], "rest"))
        if has_evidence:
            lines.append(Line([Cell("Total"), put.BLANK, *_gains(unit, total.actions)], "sum"))
        columns = [put.words("Action", 5), put.words("Owner")]
        columns += [Column("Cash off the bill"), Column("Capacity freed")]
        yield put.without_empty_columns(Table(columns, lines, is_sortable=False))


def _gains(unit: Unit, actions: Sequence[Row]) -> Iterator[Cell]:
    for is_cash in (True, False):
        rows = [row for row in actions if bool(row["is_cash"]) == is_cash]
        yield put.round_amount(unit, total_of(rows, "monthly_saving"))


def _in_full(actions: Sequence[Row]) -> Table:
    lines = []
    for row in actions[:_ACTIONS_FOLDED]:
        detail = [row["evidence"], row["fix"]]
        if row["missing_input"]:
            detail.append(f"A firmer figure needs {row['missing_input']}.")
        title = Cell(row["title"], prose=list(filter(None, detail)), is_strong=True)
        confidence = Cell(row["confidence"] or "")
        lines.append(Line([title, Cell(row["team"] or ""), confidence, saving(row)]))
    if rest := len(actions) - len(lines):
        lines.append(
            Line([Cell(formats.counted(rest, "smaller action")), *[put.BLANK] * 3], "rest")
        )
    columns = [put.words("Action", 5.5), put.words("Owner"), put.words("Confidence", is_minor=True)]
    return Table([*columns, saving_column(actions)], lines)


def saving_column(actions: Sequence[Row]) -> Column:
    return Column("Saving a month" if advice.period(actions) == advice.A_MONTH else "Saving")


def saving(action: Row) -> Cell:
    kind = "cash" if action["is_cash"] else "capacity"
    if advice.period([action]) != advice.A_MONTH:
        kind += f", in {formats.counted(action['observed_days'], 'day')}"
    unit = Unit(True, action["currency"])
    return put.amount(unit, action["monthly_saving"], put.absent("not priced"), kind)


def _spot(results: list[Row]) -> Iterator[Block]:
    if not results:
        return
    unit = Unit(True, results[0]["currency"])
    saved = total_of(in_unit(results, unit), "realised_saving")
    yield Heading(
        f"After lost work, spot machines cost {unit.phrase(abs(saved))} "
        f"{'less' if saved >= 0 else 'more'} than on demand"
    )
    yield Text(
        "Spot machines are cheap, but can be taken back. This is in the bill already.", "note"
    )


def _follow_up(earlier: Sequence[Row]) -> Iterator[Block]:
    compared = [row for row in earlier if row["waste_cost"]]
    if not compared:
        return
    lines, results = [], []
    for row in compared:
        unit, before, after = (
            Unit(True, row["currency"]),
            row["waste_cost"],
            row["next_month_waste_cost"],
        )
        if after is None:
            later, result = put.absent("not known yet"), put.BLANK
        else:
            is_same = advice.is_about_the_same(before, after)
            results.append(after < before and not is_same)
            later = put.amount(unit, after, put.absent("none found"))
            change = "about the same" if is_same else movement.change(after, before)
            result = Cell(change, float(after / before))
        names = [Cell(row["title"]), Cell(row["team"] or "")]
        lines.append(Line([*names, put.amount(unit, before), later, result]))
    month = formats.month(earlier[0]["month"])
    yield Heading(
        f"Of the waste behind the actions of {month}, "
        f"{'all' if all(results) else 'some' if any(results) else 'none'} has fallen since"
        if results
        else f"It is too early to judge the actions of {month}"
    )
    columns = [put.words("Action", 3.5), put.words("Owner", is_minor=True)]
    yield Table([*columns, *map(Column, ("Waste then", "A month later", "Change"))], lines)
    yield Text("A fall may also come from less work, and not from the action.", "note")
