"""A document as one HTML page that loads nothing from the network."""

import base64
import gzip
import re
import textwrap
from collections.abc import Sequence
from functools import cache
from html import escape as escape_tags
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.database import Row
from gpuledger.reports.categories import fill_of
from gpuledger.reports.document import Chart, Document, Fill

# Past this, a page's runs are compressed, so that it stays under 10 MB.
_MOST_PLAIN_BYTES = 6_000_000
_BAR_PX = 32
_LABEL_CHARS = 18
_INK = "#1f2933"
_HATCH_ANGLES = {"/": [135], "\\": [45], "x": [45, 135], "-": [0], "|": [90]}


def render_html(document: Document, runs: Row | None = None) -> str:
    """`runs` is the evidence that a team's page adds to its document."""
    blocks = (block for section in document.sections for block in section.blocks)
    plotly_js = ""
    if any(isinstance(block, Chart) for block in blocks):
        from plotly.offline import get_plotlyjs

        plotly_js = get_plotlyjs()
    has_timelines = runs and any("points" in run or "events" in run for run in runs["runs"])
    return _template("report.html").render(
        document=document,
        plotly_js=Markup(plotly_js),
        runs=runs and _as_script_text(runs),
        fills=map(fill_of, CATEGORIES),
        packed_plotly=_packed_plotly() if has_timelines and not plotly_js else "",
    )


def render_index(periods: Sequence[Row]) -> str:
    return _template("index.html").render(periods=periods)


@cache
def _packed_plotly() -> Markup:
    """Under half the size, since each team's page has a copy. It is unpacked when a run opens."""
    from plotly.offline import get_plotlyjs

    return _packed(get_plotlyjs())


def _as_script_text(data: Row) -> Markup:
    text = htmlsafe_json_dumps(data, separators=(",", ":"))
    return text if len(text) <= _MOST_PLAIN_BYTES else _packed(text)


def _packed(text: str) -> Markup:
    return Markup(base64.b64encode(gzip.compress(text.encode(), 5, mtime=0)).decode())


@cache
def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("gpuledger.reports.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(with_code=_with_code, as_plotly=_as_plotly, as_css=_as_css)
    return environment.get_template(name)


def _with_code(text: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _as_css(fill: Fill) -> str:
    layers = [
        f"repeating-linear-gradient({angle}deg, #fffc 0 1px, #fff0 1px 4px)"
        for angle in _HATCH_ANGLES.get(fill.hatch, [])
    ]
    if fill.hatch == ".":
        layers.append("radial-gradient(#fff 1px, #fff0 1.2px) 0 0 / 4px 4px")
    return ", ".join([*layers, fill.colour])


def _as_plotly(chart: Chart) -> dict[str, Any]:
    across, along = ("y", "x") if chart.is_horizontal else ("x", "y")
    positions = list(range(len(chart.labels)))
    labels = [_as_label(label, _LABEL_CHARS) for label in chart.labels]
    traces: list[dict[str, Any]] = [
        {
            "type": "bar",
            "orientation": "h" if chart.is_horizontal else "v",
            across: positions,
            along: [value or None for value in series.values],
            "base": series.bases,
            "marker": {
                "color": series.fill.colour,
                "pattern": {
                    "shape": series.fill.hatch,
                    "bgcolor": series.fill.colour,
                    "fgcolor": "#fff",
                    "fgopacity": 0.8,
                    "size": 5,
                    "solidity": 0.2,
                },
            },
            "customdata": [
                f"{label}<br>{series.name}: {escape_tags(text, quote=False)}"
                for label, text in zip(labels, series.texts, strict=True)
            ],
            "hovertemplate": "%{customdata}<extra></extra>",
        }
        for series in chart.series
    ]
    if chart.totals:
        traces.append(
            {
                "type": "scatter",
                "mode": "text",
                across: positions,
                along: [end for end, _ in chart.totals],
                "text": [f" {escape_tags(text, quote=False)} " for _, text in chart.totals],
                "textposition": "middle right" if chart.is_horizontal else "top center",
                "cliponaxis": False,
                "hoverinfo": "skip",
            }
        )
    common = {"automargin": True, "fixedrange": True, "ticklabelstandoff": 6}
    label_axis = common | {"showgrid": False, "zeroline": False}
    ends = [-0.6, len(labels) - 0.4]
    longest_total = max((len(text) for _, text in chart.totals), default=0)
    return {
        "data": traces,
        # The page's script hides some of these when the page is narrow.
        "labels": labels,
        "ticks": [(value, escape_tags(text, quote=False)) for value, text in chart.ticks],
        "layout": {
            "barmode": "overlay",
            "bargap": 0.3,
            "hovermode": "closest",
            "height": 40 + _BAR_PX * len(labels) if chart.is_horizontal else 260,
            "showlegend": False,
            "margin": {
                "l": 8,
                "r": 20 + (7 * longest_total if chart.is_horizontal else 0),
                "t": 8 if chart.is_horizontal else 20,
                "b": 28,
            },
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": _INK},
            f"{across}axis": label_axis | {"range": ends[::-1] if chart.is_horizontal else ends},
            f"{along}axis": common
            | {"range": [chart.ticks[0][0], chart.ticks[-1][0]], "gridcolor": "#e8eaed"},
        },
    }


def _as_label(text: str, width: int) -> str:
    """Plotly reads tags in its labels, and a team may well be called `<b>`."""
    lines = textwrap.wrap(text, width)
    if len(lines) > 2:
        lines = [lines[0], "…" + text[1 - width :]]  # long names tend to differ at their ends
    return "<br>".join(escape_tags(line, quote=False) for line in lines)
