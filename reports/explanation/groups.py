"""Explains an experiment, a job name or a dimension's value, over all its attempts."""

from collections.abc import Callable

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Row
from gpuledger.reports.explanation.layout import money, paragraph, span, table
from gpuledger.reports.formats import counted, hours, rate
from gpuledger.reports.queries.groups import Group

_MOST_LISTED = 8
_MOST_UNIT_ROWS = 12


def explain_group(group: Group) -> list[str]:
    lines = [f"{group.title} {group.name}{f', in {group.month}' if group.month else ''}"]
    for row in group.totals("null"):
        lines += paragraph(_total(row))
    if (kwh := group.energy_kwh()) is not None:
        lines += paragraph(f"Its runs' GPUs used {kwh:,.1f} kWh, where their power was read.")
    lines += _section("What it went on", "part", group.by_part())
    if run := group.final_run():
        lines += paragraph(
            f"The final run is {run['run_id']}, the last training to complete outside a sweep: "
            f"{span(run['started_at'], run['ended_at'])} UTC."
        )
    lines += _section("Waste by kind", "kind", group.waste(), lambda name: CATEGORIES[name].label)
    for title, by in (("By month", "month"), ("By team", "team"), ("By experiment", "experiment")):
        rows = [row for row in group.totals(by) if row["label"]]
        if by == "month":
            rows.sort(key=lambda row: row["label"])
        if len(rows) > 1:
            lines += _section(title, by, rows, most=None if by == "month" else _MOST_LISTED)
    lines += _unit_costs(group.unit_costs())
    wasteful = [row for row in group.totals("run_id") if row["label"] and row["waste_cost"]]
    wasteful.sort(key=lambda row: -row["waste_cost"])
    return lines + _section("Runs with most waste. Explain one by its id", "run", wasteful[:5])


def _total(row: Row) -> str:
    cost = money(row["cost"], row["currency"])
    waste = "none of it could be judged"
    if row["waste_cost"] is not None:
        waste = f"{money(row['waste_cost'], row['currency'])} of it waste"
    return (
        f"{hours(row['gpu_hours'] or 0)} GPU-hours in {counted(row['attempts'], 'attempt')}, "
        f"{row['first_day']} to {row['last_day']}: {cost}"
        + (f", {waste}." if row["cost"] is not None else ".")
    )


def _section(
    title: str,
    noun: str,
    rows: list[Row],
    name: Callable[[str], str] = str,
    most: int | None = None,
) -> list[str]:
    if not rows:
        return []
    cells = [
        [
            name(row["label"]),
            row["attempts"],
            hours(row["gpu_hours"] or 0),
            money(row["cost"], row["currency"]),
            row["waste_cost"] and noun != "kind" and money(row["waste_cost"], row["currency"]),
        ]
        for row in rows[:most]
    ]
    names = [noun, "attempts", "GPU-hours", "cost", "waste" * (noun != "kind")]
    rest = [f"  and {len(rows) - len(cells):,} more"] * (len(rows) > len(cells))
    return ["", title, *table(names, cells), *rest]


def _unit_costs(rows: list[Row]) -> list[str]:
    if not rows or len({row["experiment"] for row in rows}) > _MOST_UNIT_ROWS:
        return []
    cells = []
    for row in rows[:_MOST_UNIT_ROWS]:
        labels = (row[name] for name in ("experiment", "month", "unit"))
        cost = rate(row["cost_per_million"], row["currency"])
        cells.append([*labels, f"{row['quantity']:,.0f}", cost])
    rest = [f"  and {len(rows) - len(cells):,} more, in unit_costs"] * (len(rows) > len(cells))
    names = ["experiment", "month", "unit", "quantity", "cost"]
    return ["", "Unit costs", *table(names, cells), *rest]
