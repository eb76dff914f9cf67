"""The commands that bring data in."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.commands.building import build_warehouse
from gpuledger.pipelines.cli.commands.reporting import report_and_summarise
from gpuledger.pipelines.cli.options import HomeOption, Month, Out, console_progress, print_text
from gpuledger.pipelines.storage.home import Home

if TYPE_CHECKING:
    from gpuledger.collectors.parsing.reader import ReadOptions
    from gpuledger.pipelines.cli.console import ConsoleProgress

app = typer.Typer()

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Files or folders, gzip and zip included.")
]
Host = Annotated[str | None, typer.Option(metavar="NAME", help="The host of GPU logs.")]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The zone of times that have none. Default: UTC.")
]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="A,B,...", help="A file's columns in order, or pairs such as ts=Time,util_pct=Load."
    ),
]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date such as 03/04/2026.")
]
DecimalMark = Annotated[
    Literal["point", "comma"] | None, typer.Option(help="How to read a number such as 1,234.")
]
RepeatedHour = Annotated[
    Literal["first", "second"] | None,
    typer.Option(help="How to read a local time that came twice, when clocks went back."),
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The encoding of text files, such as shift_jis or cp1251."),
]
Replace = Annotated[
    bool, typer.Option("--replace", help="These files take the place of their earlier versions.")
]
Add = Annotated[
    bool, typer.Option("--add", help="These bills add to those loaded, overlap or not.")
]


@app.command()
def analyze(
    context: typer.Context,
    paths: Paths,
    host: Host = None,
    timezone: Timezone = None,
    columns: Columns = None,
    date_order: DateOrder = None,
    decimal_mark: DecimalMark = None,
    repeated_hour: RepeatedHour = None,
    encoding: Encoding = None,
    replace: Replace = False,
    add: Add = False,
    month: Month = None,
    out: Out = None,
    home: HomeOption = None,
) -> None:
    """The main job: ingest, build and report."""
    from gpuledger.collectors.parsing.reader import ReadOptions
    from gpuledger.models.settings.base import check_month

    check_month(month)
    place, progress = Home.at(home or context.obj), console_progress()
    options = ReadOptions(
        host, timezone, columns, date_order, decimal_mark, repeated_hour, encoding=encoding
    )
    progress.say(ingest_paths(place, paths, options, progress, replace, add))
    build_warehouse(place, progress)
    report_and_summarise(place, month, out, progress)


@app.command()
def ingest(
    context: typer.Context,
    paths: Paths,
    host: Host = None,
    timezone: Timezone = None,
    columns: Columns = None,
    date_order: DateOrder = None,
    decimal_mark: DecimalMark = None,
    repeated_hour: RepeatedHour = None,
    encoding: Encoding = None,
    replace: Replace = False,
    add: Add = False,
    home: HomeOption = None,
) -> None:
    """Load bills, job records and GPU samples."""
    from gpuledger.collectors.parsing.reader import ReadOptions

    place = Home.at(home or context.obj)
    options = ReadOptions(
        host, timezone, columns, date_order, decimal_mark, repeated_hour, encoding=encoding
    )
    print_text(ingest_paths(place, paths, options, console_progress(), replace, add))
    print("Next: gpuledger build")


@app.command()
def forget(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files or folders that were loaded.")
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Otherwise, only show it.")] = False,
    home: HomeOption = None,
) -> None:
    """Take out what files gave."""
    from gpuledger.pipelines.ingest.forget import forget as forget_paths

    lines = forget_paths(Home.at(home or context.obj), paths, yes, console_progress())
    print("Took out:" if yes else "This would take out:")
    print_text("\n".join(f"  {line}" for line in lines))
    print("Next: gpuledger build" if yes else "Nothing was changed. Add --yes to go ahead.")


@app.command()
def collect(
    context: typer.Context,
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="One source's name. Default: all.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Pull from the sources in the settings."""
    from gpuledger.pipelines.ingest.collect import collect_all

    failures = []
    for outcome in collect_all(Home.at(home or context.obj), source, console_progress()):
        print_text(outcome.describe())
        failures += [f"source `{outcome.name}`: {outcome.error}"] if outcome.error else []
    if failures:
        raise GpuledgerError("\n".join(failures))
    print("Next: gpuledger build")


@app.command()
def demo(
    context: typer.Context,
    seed: Annotated[int, typer.Option(min=0, help="Another seed tells another story.")] = 1,
    home: HomeOption = None,
) -> None:
    """Simulate a company's exports and analyse them."""
    from gpuledger.collectors.parsing.reader import ReadOptions
    from gpuledger.pipelines.demo.exports import set_up_demo

    place, progress = Home.at(home or context.obj), console_progress()
    set_up_demo(place, seed, progress)
    progress.say(f"Wrote three months of simulated exports to {place.demo_exports}")
    progress.say(ingest_paths(place, [place.demo_exports], ReadOptions(timezone="UTC"), progress))
    build_warehouse(place, progress)
    report_and_summarise(
        place, None, None, progress, "Next: open the report, then try gpuledger analyze FOLDER"
    )


def ingest_paths(
    home: Home,
    paths: list[Path],
    options: "ReadOptions",
    progress: "ConsoleProgress",
    replace: bool = False,
    add: bool = False,
) -> str:
    from gpuledger.pipelines.ingest import load

    if replace and add:
        raise GpuledgerError("Give --replace or --add, not both.")
    result = load.ingest(
        home, paths, options, "replace" if replace else "add" if add else "auto", progress
    )
    return result.describe()
