"""The report command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.pipelines.cli.options import (
    HomeOption,
    Month,
    Out,
    console_progress,
    warn_if_behind,
)
from gpuledger.pipelines.storage.home import Home

if TYPE_CHECKING:
    from gpuledger.pipelines.cli.console import ConsoleProgress

app = typer.Typer()


@app.command()
def report(
    context: typer.Context,
    month: Month = None,
    out: Out = None,
    revision: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="A closed month's revision. Default: its latest."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Write report.html, report.pdf, chargeback.csv, journal.csv and the teams' pages."""
    place, progress = Home.at(home or context.obj), console_progress()
    warn_if_behind(place)
    report_and_summarise(place, month, out, progress, revision=revision)


def report_and_summarise(
    home: Home,
    month: str | None,
    out: Path | None,
    progress: "ConsoleProgress",
    next_step: str = "",
    revision: int | None = None,
) -> None:
    from gpuledger.pipelines.report import write_report
    from gpuledger.reports.text import terminal

    with progress.working("Writing the report"):
        written = write_report(home, month, out, progress, revision)
    print(f"\n{terminal.summary(written.figures, written.stamp)}\n")
    print(f"Report:    {written.path}")
    print("           with report.pdf, chargeback.csv, journal.csv and the teams' pages beside it")
    print(f"Warehouse: {home.warehouse}")
    print(next_step or terminal.next_step(written.figures))
