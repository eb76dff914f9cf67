"""Spend against budget, and where the month will land."""

from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import Block, Cell, Column, Line, Section, Table, Text, Tile
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import elements as put

_TOPIC = "Budgets"
_NEEDS = Text(
    "This needs each team's monthly budget, in the settings.",
    "callout",
)


def section(budgets: list[Row]) -> Section:
    shown = [row for row in budgets if row["budget"] or row["team"] is None]
    is_open = any(row["days_left"] and row["forecast"] is not None for row in shown)
    if not is_open and not any(row["budget"] for row in shown):
        return Section(_TOPIC, "No budget was given", [_NEEDS])
    shown.sort(key=lambda row: row["team"] is None)
    columns = [
        put.words("Team"),
        Column("Budget"),
        Column("Spend so far" if is_open else "Spend", is_minor=is_open),
    ]
    if is_open:
        columns += [Column("Forecast"), put.minor("Low"), put.minor("High")]
    columns += [Column("Over (+) or under budget")]
    blocks: list[Block] = [Table(columns, [_line(row, is_open) for row in shown])]
    blocks.append(Text(_note(shown, is_open), "note"))
    if not any(row["budget"] for row in shown):
        blocks.append(_NEEDS)
    return Section(_TOPIC, _finding(shown, is_open), blocks)


def tile(row: Row | None) -> Tile:
    """For one team, or for all of them."""
    if row is None or not (row["budget"] or (row["days_left"] and row["forecast"])):
        return Tile("Budget", "Not given", "needs a budget in the settings")
    unit, month = Unit(True, row["currency"]), formats.short_month(row["month"])
    if not row["budget"]:
        return Tile(f"Forecast, {month}", unit.figure(row["forecast"]), "no budget was given")
    margin = excess(row)
    basis = "spent" if not row["days_left"] else "forecast" if row["forecast"] else "spent so far"
    return Tile(
        f"{'Forecast' if basis == 'forecast' else 'Budget'}, {month}",
        f"{unit.figure(abs(margin))} {'over' if margin > 0 else 'under'}"
        if margin
        else "On budget",
        f"{unit.figure(margin + row['budget'])} {basis}, against {unit.figure(row['budget'])}",
    )


def company_tile(rows: list[Row]) -> Tile:
    """A team that is over budget leads, even if the company as a whole is under."""
    overall = [row for row in rows if row["team"] is None]
    company = max(overall, key=lambda row: bool(row["budget"]), default=None)
    teams = [row for row in rows if row["team"] is not None and row["budget"]]
    over = sorted((row for row in teams if excess(row) > 0), key=excess, reverse=True)
    has_budget = bool(company and company["budget"])
    if not over and (has_budget or not teams):
        return tile(company)
    notes = [f"{row['team'][:30]} is {standing(row)}" for row in over[:1]]
    notes += [f"the company is {standing(company)}"] if company and has_budget else []
    label = "Budget forecast" if teams[0]["days_left"] else "Budget"
    return Tile(
        f"{label}, {formats.short_month(teams[0]['month'])}",
        f"{formats.counted(len(over), 'team')} over" if over else "None over",
        "; ".join(notes) or f"of {len(teams):,} with a budget",
    )


def standing(row: Row) -> str:
    margin = excess(row)
    amount = put.rounded(Unit(True, row["currency"]), abs(margin))
    return f"{amount} {'over' if margin > 0 else 'under'}" if margin else "on budget"


def finding(budgets: list[Row]) -> str:
    rows = [row for row in budgets if row["budget"]]
    return _finding(rows, any(row["days_left"] and row["forecast"] is not None for row in rows))


def excess(row: Row) -> Decimal:
    """By how much the month ends, or is forecast to end, over its budget."""
    landing = row["cost"] if row["forecast"] is None else row["forecast"]
    return formats.to_cents((landing or 0) - row["budget"])


def _finding(rows: list[Row], is_open: bool) -> str:
    month = formats.month(rows[0]["month"])
    for row in rows:
        if row["team"] is None and row["budget"] and excess(row) > 0:
            margin = Unit(True, row["currency"]).phrase(excess(row))
            return f"GPU spend is {'heading ' * is_open}{margin} over budget in {month}"
    teams = [row for row in rows if row["team"] is not None]
    over = [row for row in teams if excess(row) > 0]
    if len(over) == 1:
        margin = Unit(True, over[0]["currency"]).phrase(excess(over[0]))
        verb = "is heading" if is_open else "is"
        return f"Team {over[0]['team']} {verb} {margin} over budget in {month}"
    if over:
        verb = "are heading" if is_open else "are"
        return f"{len(over):,} of {len(teams):,} teams {verb} over budget in {month}"
    if any(row["budget"] for row in rows):
        return f"No budget is {'forecast to be ' * is_open}exceeded in {month}"
    forecasts = [
        Unit(True, row["currency"]).phrase(row["forecast"])
        for row in rows
        if row["forecast"] is not None
    ]
    return f"{month} is forecast to end at {' and '.join(forecasts)}"


def _line(row: Row, is_open: bool) -> Line:
    unit = Unit(True, row["currency"])
    columns = ["cost", *(("forecast", "forecast_low", "forecast_high") if is_open else ())]
    margin = put.DASH
    if row["budget"]:
        amount = excess(row)
        text = unit.change(amount) if amount else "on budget"
        margin = Cell(text, float(amount), is_strong=amount > 0)
    cells = [
        Cell("All teams" if row["team"] is None else row["team"]),
        put.amount(unit, row["budget"], put.absent("not given")),
        *(put.amount(unit, row[column]) for column in columns),
        margin,
    ]
    return Line(cells, "sum" if row["team"] is None else "")


def _note(rows: list[Row], is_open: bool) -> str:
    sentences = [
        "GPU spend after sharing, estimates included. Teams with no budget are only in the total."
    ]
    if is_open:
        sentences.append(
            f"The forecast carries recent daily spend over the "
            f"{formats.counted(rows[0]['days_left'], 'day')} left; low and high use the quiet and "
            "the busy days."
        )
    for row in rows:
        unit, error = Unit(True, row["currency"]), row["last_month_error"]
        if is_open and row["team"] is None and row["committed_floor"]:
            floor = unit.phrase(row["committed_floor"])
            sentences.append(
                f"With only committed and owned capacity from now, it ends at {floor}."
            )
        if is_open and row["team"] is None and error:
            way = "high" if error > 0 else "low"
            sentences.append(f"Last month's forecast was {unit.phrase(abs(error))} too {way}.")
    return " ".join(sentences)
