"""What several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.storage.home import Home

if TYPE_CHECKING:
    from gpuledger.pipelines.cli.console import ConsoleProgress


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
Month = Annotated[
    str | None, typer.Option(metavar="YYYY-MM", help="One invoice month. Default: all the data.")
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The report's folder. Default: HOME/reports.")
]


def require_utf8(text: str, what: str) -> str:
    """Python lets other bytes through as surrogates, on which DuckDB fails."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise GpuledgerError(f"{what} is not UTF-8 text. Convert it, and try again.") from None
    return text


def print_text(text: str) -> None:
    """For text that holds names from the user's files."""
    from gpuledger.reports.render.tables import printable

    print(printable(text))


def console_progress() -> "ConsoleProgress":
    from gpuledger.pipelines.cli.console import ConsoleProgress

    return ConsoleProgress()


def warn_if_behind(home: Home, remedy: str = "Run `gpuledger build`.") -> None:
    from gpuledger.pipelines.storage.fingerprint import is_up_to_date

    if home.warehouse.exists() and not is_up_to_date(home):
        console_progress().warn(f"The warehouse is behind the data or the settings. {remedy}")
