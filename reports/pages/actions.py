"""What to do, and whether last month's actions worked."""

from collections.abc import Iterator, Sequence

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import Block, Cell, Column, Heading, Line, Section, Table, Text
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages import movement
from gpuledger.reports.queries.figures import Figures
from gpuledger.reports.queries.finance_figures import in_unit, total_of
from gpuledger.reports.text import advice

_ACTIONS_SHOWN = 10


def section(figures: Figures) -> Section:
    shown = leading(figures.actions)[:_ACTIONS_SHOWN]
    blocks: list[Block] = [why_none(figures)]
    if shown:
        month, rest = shown[0]["month"], len(figures.actions) - len(shown)
        more = f" `gpuledger advise --month {month}` lists {rest:,} more." if rest else ""
        blocks = [
            table(shown, has_detail=True),
            Text(
                f"Based on {formats.month(month)}. The savings do not overlap. Cash "
                f"lowers a bill; capacity is already paid for, and is freed for other work.{more}",
                "note",
            ),
        ]
    blocks += _spot(figures.spot_results)
    blocks += _follow_up(figures.earlier_actions[:_ACTIONS_SHOWN])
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


def table(actions: Sequence[Row], has_detail: bool = False) -> Table:
    lines = []
    for row in actions:
        detail = [row["evidence"], row["fix"] if has_detail else None]
        if has_detail and row["missing_input"]:
            detail.append(f"A firmer figure needs {row['missing_input']}.")
        title = Cell(row["title"], prose=list(filter(None, detail)), is_strong=True)
        confidence = Cell(row["confidence"] or "")
        lines.append(Line([title, Cell(row["team"] or ""), confidence, saving(row)]))
    columns = [
        put.words("Action", 5.5),
        put.words("Owner"),
        Column("Confidence", is_number=False, is_minor=True),
        saving_column(actions),
    ]
    return Table(columns, lines, is_sortable=has_detail)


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
    command = f"gpuledger advise --month {results[0]['month']}"
    yield Text(f"This is in the bill already. `{command}` gives it by team.", "note")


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
        f"Waste fell for {sum(results)} of {formats.counted(len(compared), 'action')} from {month}"
        if results
        else f"It is too early to judge the actions of {month}"
    )
    columns = [put.words("Action", 3.5), put.words("Owner", is_minor=True)]
    yield Table([*columns, *map(Column, ("Waste then", "A month later", "Change"))], lines)
    yield Text("A fall may also come from less work, and not from the action.", "note")
