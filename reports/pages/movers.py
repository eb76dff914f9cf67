"""What moved since the month before, by who and what, in sentences."""

from collections.abc import Callable, Iterator
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.reports import findings, formats
from gpuledger.reports.document import Block, Cell, Column, Heading, Line, Section, Table, Text
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import budgets, charts
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages.privacy import Withhold
from gpuledger.reports.pages.team_files import team_file_stem
from gpuledger.reports.queries.figures import UNOWNED, Part
from gpuledger.reports.queries.finance_figures import Books, in_unit, total_of
from gpuledger.reports.queries.movers import Movers

_TOPIC = "What moved, and who spent it"
_TEAMS_SHOWN = 10
_NAMED = 3
# A steady fee differs by up to this much between February and its neighbours.
_CALENDAR_SWING = Decimal("0.11")
_DIMENSIONS_SHOWN = 2


def section(part: Part, books: Books, withhold: Withhold) -> Section:
    unit, movers = part.unit, books.movers
    teams = movers.of("team", unit.currency) if movers and unit.is_money else []
    closing = [*_accounts(part, books), charts.by_day(f"{unit.noun} by day", part.days, unit)]
    if not movers or not teams:
        blocks: list[Block] = [put.split_table("Team", part.teams, unit, most=_TEAMS_SHOWN)]
        if unit.is_money:
            blocks.append(Text("Saying what moved needs the month before as well.", "note"))
        return Section(_TOPIC, findings.teams(part), [*blocks, *closing])
    cuts = {"Teams": _sentences(unit, teams, _team)}
    values = movers.of("dimension", unit.currency)
    for name in list(dict.fromkeys(row["part"] for row in values))[:_DIMENSIONS_SHOWN]:
        cuts[formats.sentence_case(name)] = _sentences(
            unit,
            [row for row in values if row["part"] == name],
            lambda row: formats.sentence_case(
                f"{row['part']} {withhold(row['name'])}" if row["name"] else "unlabelled spend"
            ),
        )
    cuts["Machines"] = _sentences(unit, movers.of("machine", unit.currency), _machines)
    fees = [
        row
        for row in movers.of("commitment", unit.currency)
        if abs(row["change"]) > abs(row["before"]) * _CALENDAR_SWING
    ]
    cuts["Commitments"] = _sentences(unit, fees, _commitment)
    last = next((row for row in in_unit(books.trend, unit) if row["month"] == movers.month), None)
    if last and not movers.days and last["days_effect"] and last["days"] != last["previous_days"]:
        cuts["Calendar"] = (
            f"The month had {last['days']} days, against {last['previous_days']}. That alone "
            f"{'added' if last['days_effect'] > 0 else 'took off'} "
            f"{put.rounded(unit, abs(last['days_effect']))}."
        )
    blocks = [*_causes(cuts), *_team_table(unit, movers, teams, books), *closing]
    return Section(_TOPIC, finding(unit, movers, teams), blocks)


def finding(unit: Unit, movers: Movers, teams: list[Row]) -> str:
    moved = total_of(teams, "change")
    causes = [row for row in teams if row["change"] * moved > 0]
    opening = f"GPU spend {_change(unit, teams)} {_when(movers)}"
    if len(teams) == 1 or not causes or not formats.to_cents(moved):
        return opening
    leader = "spend with no owner" if causes[0]["name"] == UNOWNED else f"team {causes[0]['name']}"
    return f"{opening}, led by {leader}"


def for_team(unit: Unit, books: Books, team: str) -> Iterator[Block]:
    movers = books.movers
    if not movers or not unit.is_money:
        return
    if own := [row for row in movers.of("team", unit.currency) if row["name"] == team]:
        yield Heading(f"The cost of the GPUs it used {_change(unit, own)} {_when(movers)}")
        work = [row for row in movers.of("experiment", unit.currency, team) if row["name"]]
        machines = movers.of("team_machine", unit.currency, team)
        yield from _causes(
            {
                "Work": _sentences(unit, work, lambda row: f"Experiment {row['name']}"),
                "Machines": _sentences(unit, machines, _machines),
            }
        )


def _when(movers: Movers) -> str:
    month = formats.month(movers.month)
    return f"in {month}" + (
        f", comparing {formats.counted(movers.days, 'day')}" if movers.days else ""
    )


def _change(unit: Unit, rows: list[Row]) -> str:
    moved = total_of(rows, "change")
    if not formats.to_cents(moved):
        return "was unchanged"
    return f"{'rose' if moved > 0 else 'fell'} by {put.rounded(unit, abs(moved))}"


def _causes(cuts: dict[str, str]) -> Iterator[Block]:
    lines = [Line([Cell(cut, is_strong=True), Cell(text)]) for cut, text in cuts.items() if text]
    if lines:
        columns = [put.words("Seen by"), put.words("The largest changes (the views overlap)", 6)]
        yield Table(columns, lines, is_sortable=False)


def _sentences(unit: Unit, rows: list[Row], subject: Callable[[Row], str]) -> str:
    """The largest changes, with the largest that went the other way."""
    moved = [row for row in rows if abs(row["change"]) > abs(rows[0]["change"]) / 20]
    moved = [row for row in moved if formats.to_cents(row["change"])]
    shown = moved[:_NAMED]
    against = [row for row in moved if row["change"] * moved[0]["change"] < 0]
    if against and against[0] not in shown:
        shown[-1] = against[0]
    return " ".join(f"{subject(row)} {_what_happened(unit, row)}." for row in shown)


def _what_happened(unit: Unit, row: Row) -> str:
    amount = put.rounded(unit, abs(row["change"]))
    if not row["before"]:
        return f"is new, at {put.rounded(unit, row['now'])}"
    if not row["now"]:
        return f"stopped, after {put.rounded(unit, row['before'])}"
    text = (
        f"{'rose' if row['change'] > 0 else 'fell'} by {amount}, to {put.rounded(unit, row['now'])}"
    )
    if not (row["hours_now"] and row["hours_before"]):
        return text
    more = round(row["hours_now"] - row["hours_before"])
    hours = f"{abs(more):,} {'more' if more > 0 else 'fewer'}" if more else "the same"
    return f"{text}, for {hours} GPU-hours"


def _team(row: Row) -> str:
    return "Spend with no owner" if row["name"] == UNOWNED else f"Team {row['name']}"


def _machines(row: Row) -> str:
    kind = f" ({row['name']})" if row["name"] != row["part"] else ""
    place = f" at {put.provider_name(row['place'])}" if row["place"] else ""
    return f"Spend on {row['part'] or 'other'} machines{kind}{place}"


def _commitment(row: Row) -> str:
    return f"A {put.commitment_name(row['name'])} at {put.provider_name(row['place'])}"


def _team_table(unit: Unit, movers: Movers, teams: list[Row], books: Books) -> Iterator[Block]:
    limits = {row["team"]: row for row in in_unit(books.budgets, unit) if row["budget"]}
    with_pages = {row["name"] for row in teams if row["now"]}

    def cells(label: str, rows: list[Row], budget: Row | None) -> list[Cell]:
        moved = total_of(rows, "change")
        return [
            Cell(label, link=f"{team_file_stem(label)}.html" if label in with_pages else ""),
            *(put.round_amount(unit, total_of(rows, name)) for name in ("before", "now")),
            put.round_amount(unit, moved, is_change=True),
            Cell(budgets.standing(budget), is_strong=budgets.excess(budget) > 0)
            if budget
            else put.DASH,
        ]

    ranked = sorted(teams, key=lambda row: -max(row["now"], row["before"]))
    lines = [
        Line(cells(row["name"], [row], limits.get(row["name"]))) for row in ranked[:_TEAMS_SHOWN]
    ]
    if rest := ranked[_TEAMS_SHOWN:]:
        lines.append(Line(cells(formats.counted(len(rest), "other team"), rest, None), "rest"))
    lines.append(Line(cells("All teams", teams, limits.get(None)), "sum"))
    before, now = map(formats.short_month, (formats.month_before(movers.month), movers.month))
    titles = (before + ", for as many days" * bool(movers.days), now, "Change")
    yield Heading(budgets.finding(books.budgets) if limits else "Each team's GPU spend")
    columns = [
        put.words("Who"),
        put.minor(titles[0]),
        *map(Column, (*titles[1:], "Against budget")),
    ]
    yield put.without_empty_columns(Table(columns, lines))
    if limits:
        yield Text(
            "Budgets are judged after any sharing of common cost, on the whole month.", "note"
        )


def _accounts(part: Part, books: Books) -> Iterator[Block]:
    unit, rows = part.unit, [row for row in in_unit(books.accounts, part.unit) if row["cost"]]
    if len(rows) < 2:
        if rows:
            yield Text(
                "All cost is booked to one account. Telling research from cost of goods sold needs "
                "account rules in the settings.",
                "note",
            )
        return
    total = total_of(rows, "cost")
    yield Heading(
        f"{rows[0]['account']} bears {formats.percent(rows[0]['cost'], total)} of the cost"
    )
    lines = [Line([Cell(row["account"]), put.round_amount(unit, row["cost"])]) for row in rows[:5]]
    if rest := rows[5:]:
        others = Cell(formats.counted(len(rest), "other account"))
        lines.append(Line([others, put.round_amount(unit, total_of(rest, "cost"))], "rest"))
    if formats.to_cents(other := part.whole.total - total):
        label = Cell("Less tax and services other than GPUs, within those accounts")
        lines.append(Line([label, put.round_amount(unit, other)], "rest"))
    lines.append(Line([Cell("GPU spend"), put.round_amount(unit, part.whole.total)], "sum"))
    period = "All months" if len(part.months) > 1 else "Cost"
    yield Table([put.words("Account"), Column(period)], lines, is_sortable=False)
