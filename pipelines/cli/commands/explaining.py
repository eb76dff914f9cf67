"""The explain command."""

from typing import Annotated

import typer

from gpuledger.pipelines.cli.options import HomeOption, Month, require_utf8, warn_if_behind
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


@app.command()
def explain(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="A run id, attempt key, resource id, host, experiment, job name or NAME=VALUE.",
        ),
    ],
    month: Month = None,
    home: HomeOption = None,
) -> None:
    """Show the cost and verdicts of a run, a machine, an experiment or a dimension's value."""
    from gpuledger.models.settings.base import check_month
    from gpuledger.pipelines.storage.warehouse import open_warehouse
    from gpuledger.reports import explanation

    check_month(month)
    place = Home.at(home or context.obj)
    with open_warehouse(place) as warehouse:
        text = explanation.explain(warehouse, require_utf8(name, "The id"), month)
    warn_if_behind(place)
    print(text)
