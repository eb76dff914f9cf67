"""The report as one HTML page that loads nothing from the network."""

import json
from importlib.metadata import version
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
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


def _plain_data(figure: go.Figure) -> Any:
    return json.loads(figure.to_json())
