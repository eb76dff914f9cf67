"""Savings plans, reservations and Capacity Blocks: what was bought, and what went unused."""

from datetime import date, timedelta

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import Block, Cell, Column, Line, Section, Table, Text
from gpuledger.reports.pages import elements as put
from gpuledger.reports.queries.figures import Part
from gpuledger.reports.queries.finance_figures import total_of

_SHOWN = 15
_SOON = timedelta(days=90)
_AMOUNTS = ("bought_cost", "used_cost", "unused_cost")


def section(part: Part, commitments: list[Row], cut_off: date | None) -> Section:
    unit = part.unit

    def summed(label: str, rows: list[Row]) -> list[Cell]:
        amounts = (put.amount(unit, total_of(rows, name)) for name in _AMOUNTS)
        return [Cell(label), put.BLANK, *amounts]

    lines = [
        Line(
            [
                Cell(
                    formats.sentence_case(put.commitment_name(row["kind"]))
                    + (f", {row['instance_type']}" if row["instance_type"] else ""),
                    note=put.provider_name(row["provider"]),
                ),
                put.day(row["expires_at"]),
                *(put.amount(unit, row[name]) for name in _AMOUNTS),
            ]
        )
        for row in commitments[:_SHOWN]
    ]
    if rest := commitments[_SHOWN:]:
        lines.append(Line(summed(formats.counted(len(rest), "other"), rest), "rest"))
    if len(commitments) > 1:
        lines.append(Line(summed("Total", commitments), "sum"))
    columns = [put.words("Commitment"), put.minor("Expires"), Column("Bought")]
    blocks: list[Block] = [Table([*columns, put.minor("Used"), Column("Unused")], lines)]
    bought, unused = total_of(commitments, "bought_cost"), total_of(commitments, "unused_cost")
    note = "Bought is the period's share of the fees, whenever they were paid."
    if any(row["is_mixed"] for row in commitments):
        note += " A plan that also covers other machines counts as waste only in its GPUs' share."
    blocks.append(Text(note, "note"))
    finding = "No commitment for GPUs went unused"
    if unused:
        share = formats.percent(unused, bought)
        finding = f"{unit.phrase(unused)} of commitments ({share}) went unused"
    expiring = sum(
        1
        for row in commitments
        if cut_off and row["expires_at"] and cut_off < row["expires_at"].date() <= cut_off + _SOON
    )
    if expiring:
        finding += f"; {expiring:,} will expire within {_SOON.days} days"
    return Section("Commitments", finding, blocks)
