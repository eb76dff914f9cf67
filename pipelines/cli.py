"""The `gpuledger` command. Each command imports what it needs, so that --help is quick."""

import io
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.home import Home

if TYPE_CHECKING:
    from gpuledger.pipelines.console import ConsoleProgress

app = typer.Typer(
    help="Where each GPU dollar went: by instance, run and team, and how much of it was waste.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="Where the data and settings live. Default: $GPULEDGER_HOME, else ./gpuledger-home.",
    ),
]
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Files or folders, gzip and zip included.")
]
Host = Annotated[str | None, typer.Option(metavar="NAME", help="The host of nvidia-smi logs.")]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The zone of times that have none. Default: UTC.")
]
Columns = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="The columns of files that have no header.")
]
Replace = Annotated[
    bool, typer.Option("--replace", help="These files take the place of their earlier versions.")
]
Add = Annotated[
    bool, typer.Option("--add", help="These bills add to those loaded, overlap or not.")
]
Month = Annotated[
    str | None, typer.Option(metavar="YYYY-MM", help="One invoice month. Default: all the data.")
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The report's folder. Default: HOME/reports.")
]


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"gpuledger {version('gpuledger')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    home: HomeOption = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    context.obj = home


@app.command()
def analyze(
    context: typer.Context,
    paths: Paths,
    host: Host = None,
    timezone: Timezone = None,
    columns: Columns = None,
    replace: Replace = False,
    add: Add = False,
    month: Month = None,
    out: Out = None,
    home: HomeOption = None,
) -> None:
    """The main job: ingest, build and report."""
    from gpuledger.pipelines.report import check_month

    check_month(month)
    place, progress = Home.at(home or context.obj), _progress()
    progress.say(_ingest(place, paths, host, timezone, columns, replace, add, progress))
    _build(place, progress)
    _report(place, month, out, progress)


@app.command()
def ingest(
    context: typer.Context,
    paths: Paths,
    host: Host = None,
    timezone: Timezone = None,
    columns: Columns = None,
    replace: Replace = False,
    add: Add = False,
    home: HomeOption = None,
) -> None:
    """Load bills, job records and GPU samples."""
    place = Home.at(home or context.obj)
    print(_ingest(place, paths, host, timezone, columns, replace, add, _progress()))
    print("Next: gpuledger build")


@app.command()
def build(
    context: typer.Context,
    full: Annotated[bool, typer.Option("--full", help="Redo everything.")] = False,
    home: HomeOption = None,
) -> None:
    """Bring the warehouse up to date."""
    print(_build(Home.at(home or context.obj), _progress(), full))
    print("Next: gpuledger report")


@app.command()
def report(
    context: typer.Context, month: Month = None, out: Out = None, home: HomeOption = None
) -> None:
    """Write report.html from the warehouse."""
    from gpuledger.pipelines.freshness import is_up_to_date

    place, progress = Home.at(home or context.obj), _progress()
    if place.warehouse.exists() and not is_up_to_date(place):
        progress.warn("The warehouse is behind the data or the settings. Run `gpuledger build`.")
    _report(place, month, out, progress)


@app.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, or - for stdin.")],
    output_format: Annotated[OutputFormat, typer.Option("--format")] = OutputFormat.table,
    home: HomeOption = None,
) -> None:
    """Query the warehouse, read-only."""
    from gpuledger.pipelines.query import run_query

    text = sys.stdin.read() if query == "-" else query
    run_query(Home.at(home or context.obj), text, output_format, sys.stdout)


@app.command()
def status(context: typer.Context, home: HomeOption = None) -> None:
    """Show sources, freshness, coverage and unmatched hosts."""
    from gpuledger.pipelines.status import describe_home

    print(describe_home(Home.at(home or context.obj)))


@app.command()
def init(context: typer.Context, home: HomeOption = None) -> None:
    """Write a commented settings file."""
    from gpuledger.pipelines.init import write_settings

    place = Home.at(home or context.obj)
    if write_settings(place):
        print(f"Wrote {place.settings_file}")
    else:
        print(f"{place.settings_file} exists already, and was left as it is.")


@app.command()
def demo(
    context: typer.Context,
    seed: Annotated[int, typer.Option(min=0, help="Another seed tells another story.")] = 1,
    home: HomeOption = None,
) -> None:
    """Simulate a company's exports and analyse them."""
    from gpuledger.pipelines.demo.exports import set_up_demo

    place, progress = Home.at(home or context.obj), _progress()
    set_up_demo(place, seed, progress)
    progress.say(f"Wrote three months of simulated exports to {place.demo_exports}")
    progress.say(_ingest(place, [place.demo_exports], None, "UTC", None, False, False, progress))
    _build(place, progress)
    _report(place, None, None, progress, "Next: open the report, then try gpuledger analyze FOLDER")


def _progress() -> "ConsoleProgress":
    from gpuledger.pipelines.console import ConsoleProgress

    return ConsoleProgress()


def _ingest(
    home: Home,
    paths: list[Path],
    host: str | None,
    timezone: str | None,
    columns: str | None,
    replace: bool,
    add: bool,
    progress: "ConsoleProgress",
) -> str:
    from gpuledger.collectors.reader import ReadOptions
    from gpuledger.pipelines import ingest

    if replace and add:
        raise GpuledgerError("Give --replace or --add, not both.")
    options = ReadOptions(host, timezone, columns)
    result = ingest.ingest(
        home, paths, options, "replace" if replace else "add" if add else "auto", progress
    )
    return result.describe()


def _build(home: Home, progress: "ConsoleProgress", full: bool = False) -> str:
    from gpuledger.pipelines import build

    result = build.build(home, progress, full)
    if result.was_up_to_date:
        return f"{home.warehouse} is up to date."
    return f"Built and checked {home.warehouse}"


def _report(
    home: Home,
    month: str | None,
    out: Path | None,
    progress: "ConsoleProgress",
    next_step: str = "",
) -> None:
    from gpuledger.pipelines.report import write_report
    from gpuledger.reports import terminal

    with progress.working("Writing the report"):
        written = write_report(home, month, out)
    print(f"\n{terminal.summary(written.figures)}\n")
    print(f"Report:    {written.path}\nWarehouse: {home.warehouse}")
    print(next_step or terminal.next_step(written.figures))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gpuledger")
    except BrokenPipeError:  # as in `gpuledger sql ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GpuledgerError, OSError) as error:
        from gpuledger.reports.query_results import printable

        sys.exit(f"Error: {printable(str(error))}")


if __name__ == "__main__":
    main()
