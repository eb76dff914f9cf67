"""The change since the month before as days, volume, mix and price, and the trend."""

from collections.abc import Iterator
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.reports import findings, formats
from gpuledger.reports.categories import (
    PLAIN,
)
from gpuledger.reports.document import Block, Cell, Column, Heading, Line, Section, Table, Text
from gpuledger.reports.formats import Unit
from gpuledger.reports.pages import charts
from gpuledger.reports.pages import elements as put
from gpuledger.reports.queries.figures import Part

# Each effect's label, and how it reads as the cause of a rise and of a fall.
_EFFECTS = {
    "days_effect": ("Number of days", "more days", "fewer days"),
    "volume_effect": ("Volume", "more GPU-hours a day", "fewer GPU-hours a day"),
    "mix_effect": ("Mix", "a shift to dearer GPUs", "a shift to cheaper GPUs"),
    "price_effect": ("Price", "higher prices", "lower prices"),
    "other_effect": ("Other", "charges with no GPU-hours", "charges with no GPU-hours"),
    "rate_effect": (
        "Exchange rates and restatements",
        "rates or restatements",
        "rates or restatements",
    ),
}


def section(part: Part, trend: list[Row]) -> Section:
    unit = part.unit
    if not trend or trend[-1]["previous_cost"] is None:
        blocks: list[Block] = []
        lacking = "the month before as well" if unit.is_money else "prices"
        blocks.append(Text(f"Splitting a change into volume, mix and price needs {lacking}."))
        if len(part.months) > 1:
            blocks.append(put.split_table("Month", part.months, unit, put.month))
        return Section("Trend", findings.days(part), blocks)
    blocks = [*_bridge(unit, trend[-1]), *_trend(unit, trend)]
    return Section("Trend", _finding(unit, trend), blocks)


def compares_part_month(trend: list[Row]) -> bool:
    return any(row["is_part_month"] for row in trend[-2:])


def change(now: Decimal, before: Decimal) -> str:
    if formats.to_cents(now) == formats.to_cents(before):
        return "unchanged"
    way = "up" if now > before else "down"
    return f"{way} {formats.percent(abs(now - before), before)}" if before > 0 else way


def _finding(unit: Unit, trend: list[Row]) -> str:
    row = trend[-1]
    moved, month = row["cost"] - row["previous_cost"], formats.month(row["month"])
    if compares_part_month(trend):
        return f"{month} and the month before cover unequal periods"
    if not formats.to_cents(moved):
        return f"GPU spend was unchanged in {month}"
    sign = 1 if moved > 0 else -1
    _, rise, fall = _EFFECTS[max(_EFFECTS, key=lambda effect: sign * (row[effect] or 0))]
    way, cause = ("rose", rise) if moved > 0 else ("fell", fall)
    return f"GPU spend {way} by {unit.phrase(abs(moved))} in {month}, mainly from {cause}"


def _bridge(unit: Unit, row: Row) -> Iterator[Block]:
    before = formats.short_month(formats.month_before(row["month"]))
    now = formats.short_month(row["month"])
    previous, current = formats.to_cents(row["previous_cost"]), formats.to_cents(row["cost"])
    cents = formats.cents_adding_up(
        [row[effect] or Decimal(0) for effect in _EFFECTS], current - previous
    )
    labels = [label for label, *_ in _EFFECTS.values()]
    effects = [(label, amount) for label, amount in zip(labels, cents, strict=True) if amount]
    if not effects:
        return
    yield charts.changes(
        f"From {unit.cell(previous)} in {before} ({formats.counted(row['previous_days'], 'day')}) "
        f"to {unit.cell(current)} in {now} ({formats.counted(row['days'], 'day')})",
        effects,
        unit,
    )
    yield Text(
        "Volume is GPU-hours a day; mix, the shift between GPU models; price, the cost of an hour "
        "of the same model. Other is money with no GPU-hours: overhead, unused commitments and "
        "corrections.",
        "note",
    )


def _trend(unit: Unit, trend: list[Row]) -> Iterator[Block]:
    yield Heading("Month by month")
    if len(trend) > 3:
        yield charts.stacked(
            "GPU spend by month",
            [formats.short_month(row["month"]) for row in trend],
            [("GPU spend", PLAIN, [row["cost"] for row in trend])],
            unit,
        )
    lines = [
        Line(
            [
                put.month(row["month"]),
                Cell(f"{row['days']}{' (part)' if row['is_part_month'] else ''}", row["days"]),
                put.hours(row["gpu_hours"]),
                put.amount(unit, row["cost"]),
                put.amount(unit, row["daily_cost"]),
                put.waste_amount(unit, row["waste_cost"]),
                put.share(row["waste_cost"], row["cost"]),
            ]
        )
        for row in trend
    ]
    columns = [put.words("Month"), put.minor("Days"), put.minor("GPU-hours")]
    columns += [*map(Column, ("Spend", "Per day", "Of which waste")), put.minor("Waste share")]
    yield Table(columns, lines)
