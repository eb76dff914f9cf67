"""The report command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.models.errors import GpuledgerError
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
    deliver: Annotated[
        bool, typer.Option("--deliver", help="Also send it. Default month: the last that is over.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Write report.html, report.pdf, chargeback.csv, journal.csv and the teams' pages."""
    place, progress = Home.at(home or context.obj), console_progress()
    warn_if_behind(place)
    if not deliver:
        report_and_summarise(place, month, out, progress, revision=revision)
    elif revision:
        raise GpuledgerError("--deliver sends the latest revision. Leave out --revision.")
    else:
        _report_and_deliver(place, month, out, progress)


def _report_and_deliver(
    home: Home, month: str | None, out: Path | None, progress: "ConsoleProgress"
) -> None:
    from gpuledger.pipelines.deliveries import deliver_report, deliveries_of, last_full_month
    from gpuledger.pipelines.report import write_report

    if not deliveries_of(home):
        raise GpuledgerError(
            f"{home.own_settings_file} has no [[report.deliveries]], so there is nobody to send "
            "to. `gpuledger init` writes an example."
        )
    month = month or last_full_month(home)
    if month is None:
        raise GpuledgerError("No month of the ledger is over. To send one anyway, add --month.")
    with progress.working("Writing the report"):
        written = write_report(home, month, out, progress)
    print(f"Report: {written.path}")
    with progress.working("Delivering the report"):
        result = deliver_report(home, written, progress)
    print(
        f"{month}, {result.edition}: {result.sent} sent now, {result.sent_before} sent before"
        f"{', and some failed' * bool(result.failures)}."
    )
    if result.failure:
        raise GpuledgerError(result.failure)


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
