"""The export command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption, Month, console_progress, warn_if_behind
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


class _Format(StrEnum):
    parquet = "parquet"
    focus = "focus"


@app.command()
def export(
    context: typer.Context,
    to: Annotated[
        str | None,
        typer.Option(metavar="DIR|s3://...", help="Where to write. Default: `to` under [export]."),
    ] = None,
    file_format: Annotated[
        _Format | None,
        typer.Option("--format", help="The views as Parquet, or the ledger as FOCUS CSV."),
    ] = None,
    month: Month = None,
    home: HomeOption = None,
) -> None:
    """Write the views or the ledger for other tools, replacing only the months that changed."""
    from gpuledger.models.settings import load_settings
    from gpuledger.pipelines.export import write
    from gpuledger.pipelines.export.places import place_at

    located, progress = Home.at(home or context.obj), console_progress()
    settings = load_settings(located.settings_file).export
    address = settings.to if to is None else to
    if address is None:
        raise GpuledgerError("Say where to export, with --to or with `to` under [export].")
    warn_if_behind(located)
    place = place_at(address, settings, located.folder if to is None else Path())
    for each in [file_format.value] if file_format else settings.formats:
        with progress.working("Exporting"):
            result = write.export(located, place, each, month, progress)
        print(f"Exported {each} files to {address}: {result}.")
