"""The report as one HTML page that loads nothing from the network."""

import json
import operator
import re
from importlib.metadata import version
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from gpuledger.reports import charts, findings, formats
from gpuledger.reports.categories import CATEGORIES, OUTCOMES, REASONS
from gpuledger.reports.figures import Figures, Split


def render_html(figures: Figures, is_simulated: bool = False) -> str:
    environment = Environment(
        loader=PackageLoader("gpuledger.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain_data"] = _plain_data
    environment.filters["with_code"] = _with_code
    environment.tests["containing"] = operator.contains
    environment.globals.update(
        charts=charts,
        findings=findings,
        formats=formats,
        Split=Split,
        CATEGORIES=CATEGORIES,
        OUTCOMES=OUTCOMES,
        REASONS=REASONS,
    )
    return environment.get_template("report.html").render(
        figures=figures,
        is_simulated=is_simulated,
        plotly_js=Markup(get_plotlyjs()),
        version=version("gpuledger"),
    )


def _with_code(text: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _plain_data(figure: go.Figure) -> Any:
    return json.loads(figure.to_json())
