"""Writes out what has changed in closed months."""

from typing import TextIO

from gpuledger.models.database import fetch_rows, fetch_value, literal
from gpuledger.models.settings.base import check_month
from gpuledger.pipelines.cli.query import run_query
from gpuledger.pipelines.close.snapshots import use_closed_books
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.queries.journal import true_up_lines
from gpuledger.reports.text.restatements import write_changes


def write_restatements(home: Home, month: str | None, output_format: str, out: TextIO) -> None:
    check_month(month)
    scope = f"where month = {literal(month)}" if month else ""
    with open_warehouse(home) as warehouse:
        closed = fetch_value(warehouse, f"select count(*) from closed_months {scope}")
        changes = fetch_rows(warehouse, f"from restatements {scope}")
        adjustments = fetch_rows(warehouse, f"from chargeback_adjustments {scope}")
        use_closed_books(warehouse, home, month)
        to_post = sorted({line["month"] for line in true_up_lines(warehouse, month, None)})
    if output_format != "table":
        run_query(home, f"from restatements {scope}", output_format, out)
    elif changes or adjustments or to_post:
        write_changes(changes, adjustments, to_post, out)
    elif closed:
        out.write(f"Nothing has changed in {month or 'any month'} since it was closed.\n")
    else:
        state = f"{month} is not closed" if month else "No month is closed"
        out.write(f"{state}. `gpuledger close {month or 'YYYY-MM'}` freezes a month.\n")
