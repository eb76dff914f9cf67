"""The commands that close a month, and show what has changed in it since."""

import sys
from typing import Annotated

import typer

from gpuledger.pipelines.cli.options import (
    HomeOption,
    Month,
    OutputFormat,
    console_progress,
    warn_if_behind,
)
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


@app.command()
def close(
    context: typer.Context,
    month: Annotated[str, typer.Argument(metavar="MONTH", help="The invoice month, as YYYY-MM.")],
    early: Annotated[bool, typer.Option("--early", help="Close a month that is not over.")] = False,
    home: HomeOption = None,
) -> None:
    """Freeze a month's figures, as a new numbered revision."""
    from gpuledger.pipelines.close.closing import close_month

    revision = close_month(Home.at(home or context.obj), month, console_progress(), early)
    print(f"Closed {month} as revision {revision}. Its report and chargeback keep these figures.")
    print(f"Next: gpuledger report --month {month}")


@app.command()
def restatements(
    context: typer.Context,
    month: Month = None,
    output_format: Annotated[OutputFormat, typer.Option("--format")] = OutputFormat.table,
    home: HomeOption = None,
) -> None:
    """Show what has changed in closed months, and why."""
    from gpuledger.pipelines.cli.restatements import write_restatements

    place = Home.at(home or context.obj)
    warn_if_behind(place)
    write_restatements(place, month, output_format, sys.stdout)
