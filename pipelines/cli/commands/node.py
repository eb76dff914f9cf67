"""The commands for GPU hosts."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.collectors.node.cli import SUMMARIES, main
from gpuledger.collectors.node.messages import NodeError, say
from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption
from gpuledger.pipelines.storage.home import Home

if TYPE_CHECKING:
    from gpuledger.collectors.node.janitor import Price

app = typer.Typer()

_ENDS_IN_A_COMMAND = {"allow_interspersed_args": False}
_UNPARSED = {"allow_extra_args": True, "ignore_unknown_options": True, **_ENDS_IN_A_COMMAND}


class _Format(StrEnum):
    table = "table"
    json = "json"


def _hand_over(context: typer.Context) -> None:
    """The single-file build has no typer, so these commands parse their own options."""
    raise typer.Exit(main([str(context.command.name), *context.args], context.obj, _known_price))


def _known_price(home: Path, host: str, gpu_model: str | None) -> "Price | None":
    from gpuledger.pipelines.cli.host_prices import gpu_hour_price

    return gpu_hour_price(Home.at(home), host, gpu_model)


for _name, _summary in SUMMARIES.items():
    app.command(_name, help=_summary, add_help_option=False, context_settings=_UNPARSED)(_hand_over)


@app.command(context_settings=_ENDS_IN_A_COMMAND)
def calibrate(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The real job.")],
    hours: Annotated[
        float | None, typer.Option(min=0, max=10**6, help="How long the whole job takes here.")
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Name only this provider's machines.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0.5, max=3600, help="How long its work must look steady.")
    ] = 60,
    max_seconds: Annotated[
        float, typer.Option(min=0.5, max=86_400, help="Stop it after this, steady or not.")
    ] = 300,
    output_format: Annotated[_Format, typer.Option("--format")] = _Format.table,
    home: HomeOption = None,
) -> None:
    """Run a job briefly, and report its memory, its bottleneck and the machines that suit it."""
    from gpuledger.collectors.node.trial import run_trial
    from gpuledger.models.settings import load_settings
    from gpuledger.pipelines.cli.calibrate import summarise
    from gpuledger.reports.text.calibration import calibration_text

    settings = load_settings(Home.at(home or context.obj).settings_file)
    say(f"measuring until {seconds:g} s of work look steady, for at most {max_seconds:g} s.")
    try:
        trial = run_trial(command, seconds, max_seconds, settings.thresholds.idle_util_pct)
    except NodeError as error:
        raise GpuledgerError(str(error)) from None
    result = summarise(trial, settings, hours, provider)
    is_json = output_format is _Format.json
    print(json.dumps(result, indent=2) if is_json else calibration_text(result))
