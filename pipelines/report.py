"""Writes the report from the published warehouse."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.home import Home, move_into_place
from gpuledger.pipelines.warehouse import is_simulated, open_warehouse
from gpuledger.reports.figures import Figures, read_figures
from gpuledger.reports.html import render_html


@dataclass(frozen=True)
class Report:
    path: Path
    figures: Figures


def check_month(month: str | None) -> None:
    if month is not None and not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", month):
        raise GpuledgerError(f"--month {month} is not a month. Write it as YYYY-MM.")


def write_report(home: Home, month: str | None = None, folder: Path | None = None) -> Report:
    check_month(month)
    with open_warehouse(home) as connection:
        figures = read_figures(connection, month)
        page = render_html(figures, is_simulated(connection))
    path = (folder or home.reports / (month or "")).resolve() / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".report-{os.getpid()}.html")
    try:
        draft.write_text(page, encoding="utf-8")
        move_into_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return Report(path, figures)
