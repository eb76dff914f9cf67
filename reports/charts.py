"""The report's Plotly figures. Amounts become floats here only to be drawn."""

from datetime import date
from html import escape
from typing import Any

import plotly.graph_objects as go

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.categories import CATEGORIES
from gpuledger.reports.figures import Part, Split
from gpuledger.reports.formats import Unit

SAMPLED_COLOUR = "#3f7d58"

_BARS_SHOWN = 12
_LABEL_CHARS = 36
_BAR_PX = 30
_DAYS_LABELLED = 8
_GRID = "#e8eaed"


def by_category(part: Part) -> go.Figure:
    amounts = part.whole.by_category
    shown = sorted((CATEGORIES[name] for name in amounts), key=lambda each: -amounts[each.name])
    bars = go.Bar(
        x=[float(amounts[category.name]) for category in shown],
        y=[category.label for category in shown],
        orientation="h",
        marker_color=[category.colour for category in shown],
        customdata=[part.unit.cell(amounts[category.name]) for category in shown],
        hovertemplate="%{y}: %{customdata}<extra></extra>",
    )
    return _figure([bars], _height_for(len(shown)), _amount_axis(part.unit), _label_axis())


def by_label(splits: list[Split], unit: Unit) -> go.Figure:
    shown = splits
    if len(splits) > _BARS_SHOWN + 1:
        rest = splits[_BARS_SHOWN:]
        shown = [*splits[:_BARS_SHOWN], Split.of_all(f"{len(rest):,} others", rest)]
    positions = list(range(len(shown)))
    labels = _label_axis(tickvals=positions, ticktext=[_as_text(split.label) for split in shown])
    bars = [
        go.Bar(x=amounts, y=positions, orientation="h", **style)
        for amounts, style in _stacks(shown, unit)
    ]
    return _figure(bars, _height_for(len(shown)), _amount_axis(unit), labels)


def by_day(part: Part) -> go.Figure:
    days = [split.label for split in part.days]
    bars = [go.Bar(x=days, y=amounts, **style) for amounts, style in _stacks(part.days, part.unit)]
    return _figure(bars, 300, _day_axis(days), _amount_axis(part.unit))


def coverage(days: list[Row]) -> go.Figure:
    dates = [str(day["day"]) for day in days]
    sampled = [day["sampled_gpu_hours"] for day in days]
    rest = [day["gpu_hours"] - day["sampled_gpu_hours"] for day in days]
    bars = [
        go.Bar(
            x=dates,
            y=gpu_hours,
            marker_color=colour,
            hovertemplate=f"%{{x}}<br>{label}: %{{y:,.1f}} GPU-hours<extra></extra>",
        )
        for label, gpu_hours, colour in (
            ("With samples", sampled, SAMPLED_COLOUR),
            ("Without", rest, CATEGORIES["unobserved"].colour),
        )
    ]
    return _figure(bars, 220, _day_axis(dates), _amount_axis(Unit(is_money=False)))


def is_sparse(days: list[str]) -> bool:
    """Whether a calendar axis would be mostly empty, with bars too thin to read."""
    span_days = (date.fromisoformat(days[-1]) - date.fromisoformat(days[0])).days + 1
    return span_days > len(days) * (1 if len(days) <= _DAYS_LABELLED else 3)


def _stacks(splits: list[Split], unit: Unit) -> list[tuple[list[float | None], dict[str, Any]]]:
    stacks = []
    for category in CATEGORIES.values():
        amounts = [split.by_category.get(category.name) for split in splits]
        if any(amounts):
            style = {
                "name": category.label,
                "marker_color": category.colour,
                "customdata": [
                    f"{_as_text(split.label)}<br>{category.label}: {escape(unit.cell(amount))}"
                    if amount
                    else ""
                    for split, amount in zip(splits, amounts, strict=True)
                ],
                "hovertemplate": "%{customdata}<extra></extra>",
            }
            stacks.append(([float(amount) if amount else None for amount in amounts], style))
    return stacks


def _as_text(label: str) -> str:
    """Plotly reads tags in its labels, and a team may well be called `<b>`."""
    short = label if len(label) <= _LABEL_CHARS else label[: _LABEL_CHARS - 1] + "…"
    return escape(short, quote=False)


def _height_for(bars: int) -> int:
    return 50 + _BAR_PX * bars


def _amount_axis(unit: Unit) -> dict[str, Any]:
    return {
        "tickprefix": escape(unit.prefix),
        "title": None if unit.is_money else {"text": "GPU-hours", "font": {"size": 12}},
        "tickformat": ",~f",
        "gridcolor": _GRID,
    }


def _label_axis(**ticks: Any) -> dict[str, Any]:
    return {"autorange": "reversed", "ticklabelstandoff": 6, "zeroline": False, **ticks}


def _day_axis(days: list[str]) -> dict[str, Any]:
    if len(days) <= _DAYS_LABELLED or is_sparse(days):
        ticks = days[:: -(-len(days) // _DAYS_LABELLED)]
        names = [formats.day(date.fromisoformat(day)) for day in ticks]
        return {"type": "category", "tickvals": ticks, "ticktext": names}
    return {"type": "date", "tickformat": "%-d %b" if days[0][:4] == days[-1][:4] else "%-d %b %Y"}


def _figure(bars: list[go.Bar], height: int, x: dict[str, Any], y: dict[str, Any]) -> go.Figure:
    common = {"automargin": True, "fixedrange": True, "showgrid": False}
    return go.Figure(
        bars,
        {
            "template": "none",
            "barmode": "relative",
            "height": height,
            "showlegend": False,
            "margin": {"l": 8, "r": 16, "t": 8, "b": 28},
            "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1f2933"},
            "xaxis": common | {"showgrid": "gridcolor" in x} | x,
            "yaxis": common | {"showgrid": "gridcolor" in y} | y,
        },
    )
