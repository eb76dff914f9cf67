"""The dagster command."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.pipelines.cli.options import HomeOption, console_progress
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()

_INSTANCE_SETTINGS = Path(__file__).parents[2] / "orchestration" / "dagster.yaml"
_DEFINITIONS = "gpuledger.pipelines.definitions"


@app.command()
def dagster(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The web server's port.")] = 3000,
    no_ui: Annotated[bool, typer.Option("--no-ui", help="Start no web server.")] = False,
    home: HomeOption = None,
) -> None:
    """Run the schedules and sensors, and serve Dagster on 127.0.0.1."""
    from gpuledger.models.settings import load_settings

    place = Home.at(home or context.obj)
    load_settings(place.settings_file)  # with bad settings, Dagster would start with no sources
    folder = Path(os.environ.get("DAGSTER_HOME") or place.folder / "dagster").expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    settings = folder / _INSTANCE_SETTINGS.name
    if not settings.exists():
        shutil.copyfile(_INSTANCE_SETTINGS, settings)
    elif settings.read_bytes() != _INSTANCE_SETTINGS.read_bytes():
        console_progress().note(f"Using {settings}, which differs from {_INSTANCE_SETTINGS}.")
    # The web server has no login, so it is never offered to the network.
    web_server = ["dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    program = ["dagster._daemon", "run"] if no_ui else web_server
    environment = {**os.environ, "GPULEDGER_HOME": str(place.folder), "DAGSTER_HOME": str(folder)}
    os.execve(sys.executable, [sys.executable, "-m", *program, "-m", _DEFINITIONS], environment)
