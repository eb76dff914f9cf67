"""The one amount that a team is charged, and the way to it from the GPUs that it used."""

from collections.abc import Iterator
from decimal import Decimal

from gpuledger.reports import findings, formats
from gpuledger.reports.document import Block, Cell, Column, Line, Table, Tile
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages import summary, teams
from gpuledger.reports.queries.team_figures import TeamPart


def finding(team: TeamPart) -> str:
    if not (steps := _steps(team)):
        return findings.spend_and_waste(team.unit, team.whole)
    if not (charged := sum(steps.values(), Decimal(0))):
        return "The team is charged nothing: the cost of its machines is shared among others"
    return f"The team is charged {team.unit.phrase(charged)}"


def tile(team: TeamPart) -> Tile:
    if not (steps := _steps(team)):
        return summary.spend_tile(team.unit, team.whole)
    return Tile("Charged", team.unit.figure(sum(steps.values(), Decimal(0))), "as made up below")


def bridge(team: TeamPart) -> Iterator[Block]:
    if not (steps := _steps(team)):
        return
    unit = team.unit
    lines = [Line([Cell(label), put.amount(unit, step)]) for label, step in steps.items() if step]
    charged = put.known_amount(unit, sum(steps.values(), Decimal(0)), "")
    lines.append(Line([Cell("Charged"), charged], "sum"))
    if team.charge and team.charge["estimated"]:
        estimated = put.amount(unit, team.charge["estimated"])
        lines.append(Line([Cell("of which estimated, and on no bill"), estimated], "detail"))
    yield Table([put.words("What the charge is made of"), Column("Amount")], lines, False)


def _steps(team: TeamPart) -> dict[str, Decimal]:
    """Empty where the team is charged just what its GPUs cost."""
    if not team.charge:
        return {}
    own, moved = teams.own_and_moved(team.charge, team.whole.total)
    other = formats.to_cents(team.charge["non_gpu"])
    if not (moved or other):
        return {}
    return {
        "GPUs that it used or owns": own,
        "Its share of common GPU cost" if moved > 0 else "Less what other teams share": moved,
        "Tax and services other than GPUs, which are outside its budget": other,
    }
