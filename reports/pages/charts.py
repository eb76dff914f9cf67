"""The report's charts. Amounts become floats here only to be drawn."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from gpuledger.reports import formats
from gpuledger.reports.categories import (
    PLAIN,
    PLAIN_LIGHT,
    fill_of,
)
from gpuledger.reports.document import Chart, Fill, Series
from gpuledger.reports.formats import Unit
from gpuledger.reports.queries.figures import Split

_DAYS_SHOWN = 100
_GRID_LINES = 5

Layer = tuple[str, Fill, Sequence[Decimal]]


def ranked(title: str, splits: Sequence[Split], unit: Unit, most: int = 10) -> Chart:
    """A bar for each of the largest few, with its waste apart unless all is unobserved."""
    if len(splits) > most + 1:
        title += f": the {most} largest of {len(splits):,}"
        splits = splits[:most]
    labels = [split.label for split in splits]
    return stacked(title, labels, _by_category(splits, unit), unit, is_horizontal=True)


def by_day(title: str, days: Sequence[Split], unit: Unit) -> Chart:
    found = {date.fromisoformat(split.label): split for split in days}
    dates, remark = calendar(sorted(found))
    layers = _by_category([found.get(day, Split("")) for day in dates], unit)
    return stacked(title + remark, day_labels(dates), layers, unit, has_totals=False)


def calendar(days: Sequence[date]) -> tuple[list[date], str]:
    """The days to draw, and what the title must then say."""
    span_days = (days[-1] - days[0]).days + 1
    if span_days <= _DAYS_SHOWN:
        return [days[0] + timedelta(days=offset) for offset in range(span_days)], ""
    if len(days) <= _DAYS_SHOWN:
        return list(days), " (days with none are left out)"
    return list(days[-_DAYS_SHOWN:]), f" (the last {_DAYS_SHOWN} days with any)"


def day_labels(days: Sequence[date]) -> list[str]:
    if days[0].year != days[-1].year:
        return [formats.day(day) for day in days]
    return [f"{day.day} {day:%b}" for day in days]


def stacked(
    title: str,
    labels: Sequence[str],
    layers: Sequence[Layer],
    unit: Unit,
    is_horizontal: bool = False,
    has_totals: bool = True,
) -> Chart:
    """Credits stack below the axis, and charges above it."""
    tops, bottoms = [0.0] * len(labels), [0.0] * len(labels)
    series = []
    for name, fill, amounts in layers:
        values, bases = [float(amount) for amount in amounts], []
        for position, value in enumerate(values):
            ends = tops if value >= 0 else bottoms
            bases.append(ends[position])
            ends[position] += value
        series.append(Series(name, fill, values, list(map(unit.cell, amounts)), bases))
    sums = [sum(column, Decimal(0)) for column in zip(*(each for *_, each in layers), strict=True)]
    largest = max(map(abs, sums))
    figures = [unit.figure(amount, beside=largest) for amount in sums]
    totals = list(zip(tops, figures, strict=True)) if has_totals else []
    ticks, is_plain = _ticks([*tops, *bottoms], unit), [each.fill for each in series] == [PLAIN]
    return Chart(title, is_horizontal, labels, series, ticks, totals, has_legend=not is_plain)


def changes(title: str, effects: Sequence[tuple[str, Decimal]], unit: Unit) -> Chart:
    """A bar for each effect, and a last one for their sum."""
    labels, amounts = zip(*effects, strict=True)
    net, none = sum(amounts, Decimal(0)), Decimal(0)
    layers = [
        ("Effect", PLAIN_LIGHT, [*amounts, none]),
        ("Sum", PLAIN, [*(none for _ in amounts), net]),
    ]
    chart = stacked(title, [*labels, "Net change"], layers, unit, is_horizontal=True)
    totals = [(max(0.0, float(amount)), unit.change(amount)) for amount in (*amounts, net)]
    return replace(chart, totals=totals, has_legend=False)


def _by_category(splits: Sequence[Split], unit: Unit) -> list[Layer]:
    if Split.of_all("", splits).waste is None or not any(split.total for split in splits):
        return [(unit.noun, PLAIN, [split.total for split in splits])]
    waste = [split.waste or Decimal(0) for split in splits]
    unseen = [split.unobserved for split in splits]
    rest = [split.total - (split.waste or 0) - split.unobserved for split in splits]
    layers: list[Layer] = [
        ("Waste", fill_of("idle"), waste),
        ("No waste found", fill_of("productive"), rest),
        ("Not monitored", fill_of("unobserved"), unseen),
    ]
    return [layer for layer in layers if any(layer[2])]


def _ticks(ends: Sequence[float], unit: Unit) -> list[tuple[float, str]]:
    low, high = min(0.0, *ends), max(0.0, *ends)
    rough = max(high - low, 0.05) / _GRID_LINES
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    places = 0 if step >= 1 else 2
    return [
        (count * step, f"{formats.MINUS * (count < 0)}{unit.prefix}{abs(count * step):,.{places}f}")
        for count in range(first, max(math.ceil(high / step), first + 1) + 1)
    ]
