"""Puts the pages together: the finance copy, and a document for each team."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.metadata import version

from gpuledger.models.database import Connection
from gpuledger.reports import findings, formats
from gpuledger.reports.document import Document, Section, Text
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import (
    actions,
    budgets,
    commitments,
    dimensions,
    method,
    movement,
    movers,
    outlook,
    reconciliation,
    restatements,
    summary,
    team_page,
    teams,
    waste,
)
from gpuledger.reports.pages.privacy import Names, Withhold
from gpuledger.reports.pages.team_files import team_file_stem
from gpuledger.reports.queries.figures import UNOWNED, Figures, Scope
from gpuledger.reports.queries.finance_figures import Books, in_unit, read_books
from gpuledger.reports.queries.people import read_user_names
from gpuledger.reports.queries.team_figures import TeamPart, read_team_parts

_BASES = {
    "bill": "effective cost (amortised, net)",
    "estimate": "unbilled estimates",
    "rate_card": "rate card",
}


def compose(
    connection: Connection, figures: Figures, revision: int | None, is_simulated: bool
) -> dict[str, Document]:
    """By the name of their files, less the extension."""
    books = read_books(connection, figures)
    withhold = Names(read_user_names(connection)).withhold
    finance_copy = Document(
        title="GPU spend and waste",
        period=findings.period(figures),
        stamp=_stamp(figures, restatements.status(figures, books, revision)),
        is_simulated=is_simulated,
        sections=list(_sections(connection, figures, books, withhold)),
        footer=f"Made by gpuledger {version('gpuledger')}",
    )
    by_team: dict[str, list[TeamPart]] = {}
    for part in figures.parts:
        scope = Scope(connection, figures.month, part.unit)
        for team in read_team_parts(scope, part, books):
            by_team.setdefault(team.whole.label, []).append(team)
    return {"report": finance_copy} | {
        team_file_stem(name): replace(
            finance_copy,
            title="No owner" if name == UNOWNED else f"Team {name}",
            team=name,
            sections=[
                _marked(
                    team_page.section(figures, books, team, team is parts[0]),
                    team.unit,
                    len(parts) > 1,
                )
                for team in parts
            ],
        )
        for name, parts in by_team.items()
    }


def _stamp(figures: Figures, status: str) -> list[str]:
    currencies = [part.unit.name for part in figures.parts if part.unit.is_money]
    used = {basis for part in figures.parts for basis in part.by_basis}
    used.update("bill" for part in figures.parts if part.bill)
    bases = [words for basis, words in _BASES.items() if basis in used]
    return [
        formats.sentence_case(", ".join(currencies)) or "No currency",
        f"Basis: {', '.join(bases) or 'GPU-hours, with no price'}",
        status,
        f"Data cut-off {formats.day(figures.cut_off)}" if figures.cut_off else "No data",
        *["All months: not for posting"] * (not figures.month),
    ]


def _sections(
    connection: Connection, figures: Figures, books: Books, withhold: Withhold
) -> Iterator[Section]:
    if not figures.parts:
        steps = [Text(step, "callout") for step in findings.next_steps(figures)]
        yield Section("Summary", "The files hold no GPU time and no cost", steps)
        yield method.section(figures, books, withhold)
        return
    parts = {part.unit: part for part in figures.parts}
    with_gpus = [part for part in figures.parts if part.whole.by_category]

    def each(sections: Iterable[tuple[Unit, Section]]) -> Iterator[Section]:
        return (_marked(section, unit, len(parts) > 1) for unit, section in sections)

    invoiced = {Unit(True, row["currency"]) for row in books.invoices}
    billed = [*filter(invoiced.__contains__, parts), *sorted(invoiced - parts.keys(), key=str)]
    opening = [
        *each((unit, summary.section(figures, part, books)) for unit, part in parts.items()),
        *each((part.unit, movers.section(part, books, withhold)) for part in with_gpus),
        *each((p.unit, outlook.section(p, books)) for p in with_gpus if p.unit.is_money),
    ]
    sections = [
        *each(
            (unit, reconciliation.section(unit, in_unit(books.invoices, unit), parts.get(unit)))
            for unit in billed
        ),
        *([] if invoiced else [reconciliation.WITHOUT_A_BILL]),
        *each((p.unit, movement.section(p, in_unit(books.trend, p.unit))) for p in with_gpus),
        *each((part.unit, waste.section(figures, part)) for part in with_gpus),
        actions.section(figures),
        *each((unit, teams.section(part, books, withhold)) for unit, part in parts.items()),
        budgets.section(books.budgets),
        *each(
            (unit, commitments.section(part, rows, figures.cut_off))
            for unit, part in parts.items()
            if (rows := in_unit(books.commitments, unit))
        ),
        *dimensions.sections(connection, figures, withhold),
        restatements.section(books),
        method.section(figures, books, withhold),
    ]
    yield from (replace(section, starts_page=True) for section in opening)
    for number, section in enumerate(sections, start=1):
        topic = f"Appendix {number}: {section.topic}"
        yield replace(section, topic=topic, starts_page=number == 1)


def _marked(section: Section, unit: Unit, is_one_of_several: bool) -> Section:
    return replace(section, topic=f"{section.topic}: {unit.name}") if is_one_of_several else section
