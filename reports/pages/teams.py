"""What each team is charged, what it wasted, and who should own the rest."""

from collections.abc import Iterator
from decimal import Decimal
from functools import partial

from gpuledger.models.database import Row
from gpuledger.reports import findings, formats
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
from gpuledger.reports.pages import charts
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages.privacy import Withhold
from gpuledger.reports.queries.figures import UNOWNED, Part
from gpuledger.reports.queries.finance_figures import Books, in_unit, total_of

_RULES_SHOWN = 5
_ROUNDING = Decimal("0.05")
_CONDITIONS = {
    "user": "One user's runs",
    "tag": "Machines with one tag",
    "host": "Hosts of one name",
    "resource_id": "One machine",
    "account": "One account",
}


def section(part: Part, books: Books, withhold: Withhold) -> Section:
    unit = part.unit
    blocks: list[Block] = []
    if len(part.teams) > 1:
        blocks.append(charts.ranked(f"{unit.noun} by team", part.teams, unit))
    if part.teams:
        blocks.append(put.split_table("Team", part.teams, unit))
    blocks += _chargeback(part, in_unit(books.charges, unit))
    blocks += _unowned(part, best_rules(books, unit), withhold)
    finding = findings.teams(part) if part.teams else "No team has GPU spend"
    return Section("Teams and chargeback", finding, blocks)


def _chargeback(part: Part, charges: list[Row]) -> Iterator[Block]:
    if not charges:
        return
    own = {team.label: team.total for team in part.teams}
    charges = [dict(row) for row in charges]
    amount = partial(put.amount, part.unit)
    for row in charges:
        row["gpu"], row["moved"] = own_and_moved(row, own.get(row["team"], Decimal(0)))
    columns = {"gpu": put.minor("GPU spend"), "moved": put.minor("Moved by sharing")}
    if part.bill:
        columns |= {"non_gpu": put.minor("Tax and other services")}
        columns |= {"total": Column("Share of the bill")}
    if any(row["estimated"] for row in charges):
        columns["estimated"] = Column("Estimated, on no bill")
    has_centres = any(row["cost_centre"] for row in charges)
    lines = [
        Line(
            [
                Cell(row["team"]),
                *[Cell(row["cost_centre"]) if row["cost_centre"] else put.DASH] * has_centres,
                *(amount(row[name]) for name in columns),
            ]
        )
        for row in charges
    ]
    if len(lines) > 1:
        totals = (amount(total_of(charges, name)) for name in columns)
        lines.append(Line([Cell("Total"), *[put.BLANK] * has_centres, *totals], "sum"))
    charged = part.unit.cell(total_of(charges, "total" if part.bill else "estimated"))
    yield Heading(
        f"GPU spend and the rest of the bill are charged back, {charged} in all"
        if part.bill
        else f"The chargeback of {charged} is an estimate, on no bill"
    )
    names = [put.words("Team", 1.5), *[put.words("Cost centre")] * has_centres]
    yield put.without_empty_columns(Table([*names, *columns.values()], lines))
    yield Text(
        "The chargeback file has these amounts, each in the currency of its bill. Sharing moves "
        "unused capacity, storage and transfer between teams. Waste is part of the charge.",
        "note",
    )


def own_and_moved(charge: Row, own: Decimal) -> tuple[Decimal, Decimal]:
    """Splits a team's charge for GPUs into its own spend and what sharing added or took away."""
    for_gpus = charge["total"] - charge["non_gpu"] + charge["estimated"]
    moved = for_gpus - formats.to_cents(own)
    return (for_gpus, Decimal(0)) if abs(moved) < _ROUNDING else (for_gpus - moved, moved)


def _unowned(part: Part, rules: list[Row], withhold: Withhold) -> Iterator[Block]:
    unowned = next((team.total for team in part.teams if team.label == UNOWNED), Decimal(0))
    unit = part.unit
    if not rules or unowned <= 0:
        return
    claimed = formats.percent(min(total_of(rules, "amount"), unowned), unowned)
    yield Heading(
        f"{formats.counted(len(rules), 'rule')} would claim {claimed} of the "
        f"{unit.phrase(unowned)} with no owner"
    )
    lines = []
    for row in rules:
        # Machines are often named after whoever started them.
        is_personal = (
            row["may_name_a_person"]
            or row["condition"] not in ("tag", "account")
            or row["pattern"].startswith("name=")
            or withhold(row["pattern"]) != row["pattern"]
        )
        rule = put.absent("named on the unowned page") if is_personal else Cell(as_rule(row))
        covers = Cell(_CONDITIONS.get(row["condition"]) or row["condition"])
        amounts = [put.amount(unit, row["amount"]), put.share(row["amount"], unowned)]
        lines.append(Line([covers, rule, *amounts]))
    columns = [put.words("It would cover"), put.words("Rule", 2), Column(unit.column)]
    yield Text("The page for spend with no owner lists the rules to add to the settings.", "note")
    yield Folded("For engineers: the rules", Table([*columns, put.minor("Share")], lines))


def best_rules(books: Books, unit: Unit) -> list[Row]:
    return [
        row
        for row in books.unowned
        if Unit(row["is_money"], row["currency"]) == unit and row["amount"] > 0
    ][:_RULES_SHOWN]


def as_rule(row: Row) -> str:
    return f"{row['condition']} = {formats.toml_string(row['pattern'])}"
