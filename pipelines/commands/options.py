"""What several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gpuledger.pipelines.console import ConsoleProgress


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


def console_progress() -> "ConsoleProgress":
    from gpuledger.pipelines.console import ConsoleProgress

    return ConsoleProgress()
