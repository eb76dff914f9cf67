"""The page that goes to one team: its spend, what to do about it, and its runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.categories import (
    GPU_CATEGORIES,
    fill_of,
    label_of,
    outcome_label,
    reason_label,
)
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
    Tile,
    Tiles,
)
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import actions, budgets, movers, summary, team_charge, teams
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages.team_files import run_fragment
from gpuledger.reports.queries.figures import UNOWNED, Figures
from gpuledger.reports.queries.finance_figures import Books, total_of
from gpuledger.reports.queries.team_figures import TeamPart

_ACTIONS_SHOWN = 3
_MACHINES_SHOWN = 20
_MACHINES_FOLDED = 500


def section(figures: Figures, books: Books, team: TeamPart, is_first: bool) -> Section:
    """Content that belongs to no single currency goes in the team's first section."""
    blocks: list[Block] = [Tiles(list(_tiles(books, team, is_first)))]
    blocks += team_charge.bridge(team)
    if not team.whole.by_category:
        return Section("Summary", team_charge.finding(team), blocks)
    blocks += [
        _categories(team),
        *movers.for_team(team.unit, books, team.whole.label),
        *_actions(figures, team),
        *_rules(books, team),
        *_runs(figures, team),
        *_machines(team),
        *_overrides(team),
    ]
    return Section("Summary", team_charge.finding(team), blocks)


def _tiles(books: Books, team: TeamPart, is_first: bool) -> Iterator[Tile]:
    yield team_charge.tile(team)
    if team.whole.by_category:
        yield summary.waste_tile(team.unit, team.whole)
    for row in books.budgets:
        if is_first and row["team"] == team.whole.label and row["budget"]:
            yield budgets.tile(row)


def _rules(books: Books, team: TeamPart) -> Iterator[Block]:
    if team.whole.label != UNOWNED or not (rules := teams.best_rules(books, team.unit)):
        return
    yield Heading("These rules would give most of it an owner")
    lines = [
        Line([Cell(teams.as_rule(row)), put.amount(team.unit, row["amount"])]) for row in rules
    ]
    yield Table([put.words("Condition under [[teams.rules]]"), Column(team.unit.column)], lines)


def _categories(team: TeamPart) -> Table:
    unit, whole = team.unit, team.whole
    lines = [
        Line(
            [
                Cell(label_of(category.name), fill=fill_of(category.name)),
                Cell("waste" if category.is_waste else ""),
                put.category_bar(category, whole),
                put.amount(unit, amount),
                put.share(amount, whole.total),
            ]
        )
        for category in GPU_CATEGORIES
        if (amount := whole.by_category.get(category.name))
    ]
    total = [Cell("Total"), put.BLANK, put.BLANK, put.amount(unit, whole.total), put.BLANK]
    columns = [put.words("Category"), Column("", is_number=False), put.words("", 2, is_minor=True)]
    return Table([*columns, Column(unit.column), Column("Share")], [*lines, Line(total, "sum")])


def _actions(figures: Figures, team: TeamPart) -> Iterator[Block]:
    own = [
        row
        for row in figures.actions
        if row["team"] == team.whole.label and row["currency"] == team.unit.currency
    ]
    if not own:
        return
    yield Heading(actions.finding(own))
    own = actions.leading(own)[:_ACTIONS_SHOWN]
    lines = []
    for row in own:
        subject = row["run_id"] or row["host"] or row["resource_id"]
        title = row["title"] + (f" (see {subject})" if subject else "")
        fix = [row["fix"]] if row["fix"] else []
        lines.append(Line([Cell(title, prose=fix, is_strong=True), actions.saving(row)]))
    yield Table([put.words("Action"), actions.saving_column(own)], lines, is_sortable=False)


def _runs(figures: Figures, team: TeamPart) -> Iterator[Block]:
    if not team.runs:
        if "job records" not in figures.sources:
            yield Text("Listing runs needs job records: `sacct` output or a runs file.", "callout")
        return
    shown, count = team.runs, team.runs[0]["all_runs"]
    wasteful = [run["waste"] for run in shown if run["waste"]]
    if wasteful:
        share = formats.percent(sum(wasteful), team.whole.waste or 0)
        verb = "holds" if len(wasteful) == 1 else "hold"
        yield Heading(f"{formats.counted(len(wasteful), 'run')} {verb} {share} of the team's waste")
    else:
        yield Heading(f"No waste was traced to the team's {formats.counted(count, 'run')}")
    yield _run_table(shown, team.unit)
    note = "Open a run on the HTML page, or use `gpuledger explain RUN`, to see its evidence."
    if formats.to_cents(outside := (team.whole.waste or 0) - total_of(team.runs[:1], "all_waste")):
        note += f" Another {team.unit.phrase(outside)} of waste lies outside any recorded run."
    yield Text(note, "note")


def _run_table(runs: Sequence[Row], unit: Unit) -> Table:
    lines = []
    for run in runs:
        cause = put.BLANK
        if run["waste"]:
            doubt = " (estimated)" if run["is_estimated"] else ""
            cause = Cell(reason_label(run["reason"]) + doubt, fill=fill_of(run["category"]))
        about = " · ".join(filter(None, [run["run_id"], run["name"], run["user"]]))
        no_waste = put.absent("none found" if run["is_judged"] else "not measured")
        cells = [
            Cell(about, link=run_fragment(run["attempt_key"])),
            put.day(run["started_at"]),
            put.count(run["gpu_count"]),
            Cell(outcome_label(run["outcome"])),
            cause,
            put.amount(unit, run["total"]),
            put.amount(unit, run["waste"], no_waste),
        ]
        lines.append(Line(cells))
    sums = runs[0]

    def summed(label: str, less: Sequence[Row]) -> list[Cell]:
        amounts = (
            total_of([sums], f"all_{name}") - total_of(list(less), name)
            for name in ("total", "waste")
        )
        return [Cell(label), *[put.BLANK] * 4, *(put.amount(unit, each) for each in amounts)]

    if rest := sums["all_runs"] - len(runs):
        lines.append(Line(summed(formats.counted(rest, "other run"), runs), "rest"))
    if len(runs) > 1:
        lines.append(Line(summed("All runs", []), "sum"))
    columns = [
        put.words("Run, name and user", 1.4),
        put.minor("Started"),
        put.minor("GPUs"),
        replace(put.minor("Outcome"), is_number=False),
        put.words("Main waste"),
        put.minor(unit.column),
        Column("Waste"),
    ]
    return Table(columns, lines)


def _overrides(team: TeamPart) -> Iterator[Block]:
    if not team.overrides:
        return
    lines = [
        Line(
            [Cell(row["reason"], note=row["covers"]), Cell(row["author"]), put.day(row["expires"])]
        )
        for row in team.overrides
    ]
    yield Heading(f"These figures follow {formats.counted(len(lines), 'override')}")
    yield Table([put.words("Reason", 3), put.words("Author"), Column("Expires")], lines)


def _machines(team: TeamPart) -> Iterator[Block]:
    machines = formats.counted(len(team.machines), "machine")
    if team.machines and not team.runs:
        yield Heading(f"The GPU time was on {machines}")
        yield put.split_table("Machine", team.machines, team.unit, most=_MACHINES_SHOWN)
    if len(team.machines) > (0 if team.runs else _MACHINES_SHOWN):
        table = put.split_table("Machine", team.machines, team.unit, most=_MACHINES_FOLDED)
        yield Folded(f"By machine ({len(team.machines):,})", table)
