"""The commands that say what to change, before a launch and after."""

import json
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.sizing.preflight.job import Attention, Job, Method, Precision, Sharding
from gpuledger.pipelines.cli.options import (
    HomeOption,
    OutputFormat,
    console_progress,
    warn_if_behind,
)
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()

_DOES_NOT_FIT_EXIT_CODE = 3


class VerdictFormat(StrEnum):
    table = "table"
    json = "json"


def _count(help_text: str) -> Any:
    return typer.Option(min=1, max=10**9, metavar="N", help=help_text)


@app.command()
def advise(
    context: typer.Context,
    month: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM", help="Default: the latest with a week or more of data."),
    ] = None,
    team: Annotated[str | None, typer.Option(metavar="NAME", help="One team's actions.")] = None,
    output_format: Annotated[OutputFormat, typer.Option("--format")] = OutputFormat.table,
    home: HomeOption = None,
) -> None:
    """Rank what to change, with the evidence and the monthly saving."""
    from gpuledger.pipelines.cli.advise import write_advice

    place = Home.at(home or context.obj)
    warn_if_behind(place)
    write_advice(place, month, team, output_format, sys.stdout)


@app.command()
def preflight(
    context: typer.Context,
    model: Annotated[
        str | None,
        typer.Option(help="A Hugging Face config.json, its folder, or a size such as 7B."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="An Axolotl, LLaMA-Factory, torchtune or TRL config. Flags override it.",
        ),
    ] = None,
    method: Annotated[Method | None, typer.Option(help="Default: full.")] = None,
    precision: Annotated[
        Precision | None,
        typer.Option(help="The weights' type; mixed is fp32 with autocast. Default: bf16."),
    ] = None,
    optimizer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as adamw_fused, adamw_8bit, sgd. Default: adamw."),
    ] = None,
    batch_size: Annotated[int | None, _count("Sequences per GPU. Default: 1.")] = None,
    seq_len: Annotated[int | None, _count("Tokens in the longest sequence. Default: 2048.")] = None,
    gradient_checkpointing: Annotated[
        bool | None, typer.Option(help="Recompute activations. Default: off.")
    ] = None,
    attention: Annotated[Attention | None, typer.Option(help="Default: flash.")] = None,
    lora_rank: Annotated[int | None, _count("Default: 16.")] = None,
    lora_targets: Annotated[
        str | None, typer.Option(metavar="LIST", help="Such as q_proj,v_proj. Default: all.")
    ] = None,
    gpus: Annotated[int | None, _count("GPUs in the job. Default: 1.")] = None,
    sharding: Annotated[Sharding | None, typer.Option(help="Default: none.")] = None,
    gpu: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Exit with status 3 if the job will not fit this card."),
    ] = None,
    output_format: Annotated[VerdictFormat, typer.Option("--format")] = VerdictFormat.table,
    home: HomeOption = None,
) -> None:
    """Estimate a training job's GPU memory before it is launched."""
    from gpuledger.collectors.training_config import read_model, read_training_config
    from gpuledger.models.settings import load_settings
    from gpuledger.models.sizing.preflight.verdict import judge
    from gpuledger.reports.text import preflight as rendering

    from_file = read_training_config(config) if config else None
    if model:
        shape = read_model(model)
    elif from_file:
        shape = from_file.read_model()
    else:
        raise GpuledgerError("Give --model (a config.json, its folder, or 7B), or --config FILE.")
    flags: dict[str, Any] = {
        "method": method,
        "precision": precision,
        "optimizer": optimizer,
        "batch_size": batch_size,
        "seq_len": seq_len,
        "gradient_checkpointing": gradient_checkpointing,
        "attention": attention,
        "lora_rank": lora_rank,
        "lora_targets": lora_targets,
        "gpus": gpus,
        "sharding": sharding,
    }
    job = from_file.job if from_file else Job()
    job = replace(job, **{name: value for name, value in flags.items() if value is not None})
    notes = list(from_file.notes if from_file else ())
    if not seq_len and not (from_file and from_file.states_seq_len):
        job = replace(job, seq_len=min(job.seq_len, shape.longest_sequence or job.seq_len))
        notes.append(f"Sequences of {job.seq_len:,} tokens are assumed. Give --seq-len.")

    catalogue = load_settings(Home.at(home or context.obj).settings_file).catalogue
    verdict = judge(shape, job, gpu, catalogue)
    verdict.notes.extend(notes)
    progress = console_progress()
    for note in verdict.notes:
        progress.note(note)
    is_json = output_format == VerdictFormat.json
    print(
        json.dumps(rendering.as_json(verdict), indent=2) if is_json else rendering.as_text(verdict)
    )
    if verdict.fits is False:
        raise typer.Exit(_DOES_NOT_FIT_EXIT_CODE)
