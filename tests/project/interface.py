"""Lists the public interface. Run with a release's Python, it prints that release's snapshot:

python tests/project/interface.py > tests/project/released/VERSION.txt
"""

import re
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import typer
from pydantic import BaseModel

from gpuledger.collectors.node import cli as node_cli
from gpuledger.models.settings import SOURCE_TYPES, Settings
from gpuledger.models.views import VIEWS
from gpuledger.pipelines import definitions
from gpuledger.pipelines.cli import app

NODE_COMMANDS = ("agent", "run", "janitor")  # argparse reads their options


def interface():
    return sorted({*_commands(), *_settings(), *_views(), *_dagster()})


def _commands():
    root = typer.main.get_command(app)
    for name, command in {"gpuledger": root, **root.commands}.items():
        yield f"command {name}"
        for parameter in command.params:
            options = [*parameter.opts, *parameter.secondary_opts]
            yield from (f"option {name} {each}" for each in options if each.startswith("-"))
    for name in NODE_COMMANDS:
        with redirect_stdout(StringIO()) as usage, suppress(SystemExit):
            node_cli.main([name, "--help"])
        yield from (
            f"option {name} {each}" for each in re.findall(r"(?m)^  (--[\w-]+)", usage.getvalue())
        )


def _settings():
    yield from _keys(Settings, "setting ")
    for name, source in SOURCE_TYPES.items():
        yield from _keys(source, f"source {name} ")


def _keys(annotation, prefix):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + (field.alias or name)
            yield from _keys(field.annotation, f"{prefix}{field.alias or name}.")
    for argument in get_args(annotation):
        yield from _keys(argument, prefix)


def _views():
    for view in VIEWS:
        yield f"view {view.name}"
        yield from (f"column {view.name}.{each.name} {each.sql_type}" for each in view.columns)


def _dagster():
    with TemporaryDirectory() as folder:
        home = definitions.Home.at(Path(folder))
        home.settings_file.write_text('[sources.pods]\ntype = "kubernetes"')  # gives `poll`
        defs = definitions.definitions_for(home)
    graph = defs.resolve_asset_graph()
    yield from (f"asset {key.to_user_string()}" for key in graph.get_all_asset_keys())
    yield from (f"check {key.to_user_string()}" for key in graph.asset_check_keys)
    yield from (f"job {job.name}" for job in defs.resolve_all_job_defs() if job.name[0] != "_")
    yield from (f"schedule {each.name}" for each in defs.schedules)
    yield from (f"sensor {each.name}" for each in defs.sensors)


if __name__ == "__main__":
    print("\n".join(interface()))
