"""The commands that look at a home, or set one up."""

import sys
from typing import Annotated

import typer

from gpuledger.pipelines.cli.options import HomeOption, OutputFormat, print_text, require_utf8
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


@app.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, or - for stdin.")],
    output_format: Annotated[OutputFormat, typer.Option("--format")] = OutputFormat.table,
    home: HomeOption = None,
) -> None:
    """Query the warehouse, read-only."""
    from gpuledger.pipelines.cli.query import run_query

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    run_query(
        Home.at(home or context.obj), require_utf8(query, "The query"), output_format, sys.stdout
    )


@app.command()
def status(context: typer.Context, home: HomeOption = None) -> None:
    """Show sources, freshness, coverage and unmatched hosts."""
    from gpuledger.pipelines.cli.status import describe_home

    print_text(describe_home(Home.at(home or context.obj)))


@app.command()
def init(context: typer.Context, home: HomeOption = None) -> None:
    """Write a commented settings file."""
    from gpuledger.pipelines.cli.init import write_settings

    place = Home.at(home or context.obj)
    if write_settings(place):
        print(f"Wrote {place.own_settings_file}")
        print("Next: take the # off the settings that you need, then gpuledger collect or build")
    else:
        print(f"{place.own_settings_file} exists already, and was left as it is.")
