"""What the spend was for: by dimension, by unit of output, and in energy."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from gpuledger.models.database import Connection, Row
from gpuledger.reports import formats
from gpuledger.reports.document import Block, Cell, Column, Line, Section, Table, Text
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages.privacy import Withhold
from gpuledger.reports.queries import dimensions as queries
from gpuledger.reports.queries.figures import Figures, Scope, Split

_SHOWN = 15
_ENERGY = ("gpu_hours", "power_gpu_hours", "energy_kwh", "waste_energy_kwh", "co2_kg")


def sections(connection: Connection, figures: Figures, withhold: Withhold) -> Iterator[Section]:
    """Only those that have data."""
    budgets = queries.read_dimension_budgets(connection, figures.month)
    for part in figures.parts:
        scope = Scope(connection, figures.month, part.unit)
        for name, splits in queries.read_splits_by_dimension(scope).items():
            own = [
                row
                for row in budgets
                if part.unit.is_money
                and (row["dimension"], row["currency"]) == (name, part.unit.currency)
            ]
            section = _dimension(name, splits, own, part.unit, withhold)
            mark = f": {part.unit.name}" * (len(figures.parts) > 1)
            yield replace(section, topic=section.topic + mark)
    if rows := queries.read_unit_costs(connection, figures.month):
        yield _unit_costs(rows, withhold)
    teams = queries.read_energy(connection, figures.month)
    if any(row["energy_kwh"] for row in teams):
        yield _energy(teams)


def _dimension(
    name: str, splits: list[Split], budgets: list[Row], unit: Unit, withhold: Withhold
) -> Section:
    whole = Split.of_all("", splits)
    labelled = [split for split in splits if split.label]
    unlabelled = Split.of_all("", (split for split in splits if not split.label))

    def cells(label: str, split: Split) -> list[Cell]:
        return [
            Cell(label),
            put.hours(split.gpu_hours if unit.is_money else None),
            put.amount(unit, split.total),
            put.share(split.total, whole.total),
            put.waste_amount(unit, split.waste) if split.by_category else put.DASH,
            put.share(split.waste, split.total),
        ]

    lines = [Line(cells(withhold(split.label), split)) for split in labelled[:_SHOWN]]
    if rest := labelled[_SHOWN:]:
        lines.append(
            Line(cells(formats.counted(len(rest), "other"), Split.of_all("", rest)), "rest")
        )
    lines += [Line(cells("Unlabelled", unlabelled), "rest"), Line(cells("Total", whole), "sum")]
    columns = [put.words(formats.sentence_case(name)), put.minor("GPU-hours"), Column(unit.column)]
    columns += [Column("Share"), Column("Of which waste"), put.minor("Waste share")]
    blocks: list[Block] = [put.without_empty_columns(Table(columns, lines))]
    if budgets:
        blocks.append(_budgets(budgets, unit, withhold))
    finding = f"No {unit.noun} has a {name}"
    if labelled:
        finding = (
            f"The largest {name} is {withhold(labelled[0].label)}, at "
            f"{unit.phrase(labelled[0].total)}; "
            f"{formats.percent(unlabelled.total, whole.total)} of {unit.noun} is unlabelled"
        )
    return Section(f"By {name}", finding, blocks)


def _budgets(rows: list[Row], unit: Unit, withhold: Withhold) -> Table:
    lines = []
    for row in rows:
        margin = formats.to_cents((row["forecast"] or row["cost"]) - row["budget"])
        amounts = (put.amount(unit, row[name]) for name in ("budget", "cost", "forecast"))
        over = Cell(unit.change(margin), float(margin), is_strong=margin > 0)
        lines.append(Line([Cell(withhold(row["value"])), *amounts, over]))
    title = f"Budgets, {formats.short_month(rows[0]['month'])}"
    columns = [put.words(title), Column("Budget"), put.minor("Spend"), Column("By month's end")]
    return Table([*columns, Column("Over (+) or under")], lines)


def _unit_costs(rows: list[Row], withhold: Withhold) -> Section:
    def rate(row: Row, without_headroom: bool = False) -> Cell:
        if not row["is_rated"]:
            return put.absent("not known")
        cost = row["cost"] - without_headroom * row["headroom_cost"]
        per_million = cost * 10**6 / Decimal(row["quantity"])
        return Cell(formats.rate(per_million, row["currency"]), float(per_million))

    lines = [
        Line(
            [
                Cell(withhold(row["experiment"] or "")),
                Cell(row["unit"].replace("_", " ")),
                put.count(round(row["quantity"])),
                put.amount(Unit(True, row["currency"]), row["cost"], put.absent("not known")),
                rate(row),
                rate(row, without_headroom=True) if row["headroom_cost"] else put.DASH,
            ]
        )
        for row in rows[: 2 * _SHOWN]
    ]
    columns = [put.words("Service"), put.words("Unit"), put.minor("Quantity"), put.minor("Cost")]
    table = Table([*columns, Column("Unit cost"), Column("Without standby")], lines)
    note = (
        "Each line bears the service's whole GPU cost in the time that was counted, so lines must "
        "not be added. Standby is capacity that a service holds for its peaks."
    )
    if len(rows) > len(lines):
        note += f" {len(rows) - len(lines):,} more are in the warehouse."
    of_first = [
        row for row in rows if row["experiment"] == rows[0]["experiment"] and row["is_rated"]
    ]
    rates = " or ".join(
        f"{rate(row).text} ({row['unit'].replace('_', ' ')})" for row in of_first[:2]
    )
    finding = f"{lines[0].cells[0].text} cost {rates}" if rates else "No count has a known cost"
    return Section("Unit costs", finding, [put.without_empty_columns(table), Text(note, "note")])


def _energy(teams: list[Row]) -> Section:
    def summed(rows: list[Row]) -> Row:
        known = {name: [row[name] for row in rows if row[name] is not None] for name in _ENERGY}
        return {name: sum(values) if values else None for name, values in known.items()}

    def number(value: float | None, otherwise: Cell) -> Cell:
        return otherwise if value is None else Cell(f"{value:,.{0 if value >= 100 else 1}f}", value)

    def cells(label: str, row: Row) -> list[Cell]:
        return [
            Cell(label),
            number(row["energy_kwh"], put.absent("not measured")),
            number(row["waste_energy_kwh"], put.DASH),
            put.share(row["waste_energy_kwh"], row["energy_kwh"]),
            number(row["co2_kg"], put.DASH),
            put.share(row["power_gpu_hours"], row["gpu_hours"]),
        ]

    teams = [row for row in teams if row["gpu_hours"]]
    whole = summed(teams)
    lines = [Line(cells(row["team"], row)) for row in teams[:_SHOWN]]
    if rest := teams[_SHOWN:]:
        lines.append(Line(cells(formats.counted(len(rest), "other"), summed(rest)), "rest"))
    lines.append(Line(cells("Total", whole), "sum"))
    columns = [put.words("Team"), Column("kWh"), Column("Of which waste"), Column("Waste share")]
    columns += [put.minor("CO2, kg"), put.minor("Time measured")]
    note = (
        "This is the GPUs' energy only, in the time for which their power was read. It leaves out "
        "the rest of each machine, the network and cooling."
    )
    if whole["co2_kg"] is None:
        note += " CO2 needs an emission factor, in the settings."
    finding = f"The GPUs used {number(whole['energy_kwh'], put.DASH).text} kWh"
    if whole["waste_energy_kwh"]:
        share = formats.percent(whole["waste_energy_kwh"], whole["energy_kwh"])
        finding += f", {share} of it in wasted time"
    table = put.without_empty_columns(Table(columns, lines))
    return Section("Energy", finding, [table, Text(note, "note")])
