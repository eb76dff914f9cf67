"""The `gpuledger` command."""

import io
import os
import re
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gpuledger.models.discovery import modules_of
from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption
from gpuledger.pipelines.cli.start_up import BATCH_COMMANDS, tune_for_batch_work

_IN_ORDER_OF_NEED = (
    *("analyze", "demo", "init", "ingest", "forget", "collect", "build"),
    *("report", "status", "sql", "explain", "dispute", "advise"),
)
_OWN_PROCESS = object()
_INTERRUPTED = 130
_SIGNS = "^Query interrupted|KeyboardInterrupt"


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_IN_ORDER_OF_NEED, *self.commands]))


app = typer.Typer(
    cls=_Commands,
    help="Where each GPU dollar went: by instance, run and team, and how much of it was waste.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _module in modules_of("gpuledger.pipelines.cli.commands"):
    if hasattr(_module, "app"):
        app.add_typer(_module.app)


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
    if context.obj is _OWN_PROCESS and context.invoked_subcommand in BATCH_COMMANDS:
        tune_for_batch_work()
    context.obj = home


def main() -> None:
    # These stay resident on GPU hosts, and typer would load pydantic just to parse them.
    if sys.argv[1:2] in (["agent"], ["run"]):
        from gpuledger.collectors.node.cli import main as node_main

        sys.exit(node_main(sys.argv[1:]))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gpuledger", obj=_OWN_PROCESS)
    except BrokenPipeError:  # as in `gpuledger sql ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GpuledgerError, OSError) as error:
        from gpuledger.reports.render.tables import printable

        sys.exit(f"Error: {printable(str(error))}")
    except BaseException as error:
        if not _is_interruption(error):
            raise
        sys.exit(_INTERRUPTED)


def _is_interruption(error: BaseException | None) -> bool:
    """DuckDB and Polars each turn Ctrl-C into an error of their own."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt)
        or type(error).__name__ == "InterruptException"
        or (not isinstance(error, SystemExit) and bool(re.search(_SIGNS, str(error))))
        or _is_interruption(error.__cause__ or error.__context__)
    )
