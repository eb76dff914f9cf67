"""The build command."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.pipelines.cli.options import HomeOption, console_progress
from gpuledger.pipelines.storage.home import Home

if TYPE_CHECKING:
    from gpuledger.pipelines.cli.console import ConsoleProgress

app = typer.Typer()


@app.command()
def build(
    context: typer.Context,
    full: Annotated[bool, typer.Option("--full", help="Redo everything.")] = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Build on the Dask cluster at this address."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Bring the warehouse up to date."""
    print(build_warehouse(Home.at(home or context.obj), console_progress(), full, scheduler))
    print("Next: gpuledger report")


def build_warehouse(
    home: Home, progress: "ConsoleProgress", full: bool = False, scheduler: str | None = None
) -> str:
    from gpuledger.pipelines.transform import build

    result = build.build(home, progress, full, scheduler=scheduler)
    if result.was_up_to_date:
        return f"{home.warehouse} is up to date."
    return f"Built and checked {home.warehouse}"
