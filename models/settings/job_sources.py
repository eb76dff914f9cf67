"""Slurm and the experiment trackers as sources."""

from typing import Annotated, Literal

from pydantic import Field

from gpuledger.models.settings.base import Name, Patterns, Source, Url, VariableName

Days = Annotated[int, Field(ge=1, le=3660)]


class SlurmSource(Source):
    type: Literal["slurm"]
    command: Annotated[tuple[Name, ...], Field(min_length=1)] = ("sacct",)
    history_days: Days = 90
    chunk_days: Days = 7


class MlflowSource(Source):
    type: Literal["mlflow"]
    tracking_uri: Name | None = None
    experiments: Patterns = ("*",)
    history_days: Days = 90


class WandbSource(Source):
    type: Literal["wandb"]
    entity: Name
    projects: Patterns = ("*",)
    url: Url = "https://api.wandb.ai"
    token_env: VariableName = "WANDB_API_KEY"
    history_days: Days = 90


SOURCES = (SlurmSource, MlflowSource, WandbSource)
