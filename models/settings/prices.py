"""The rate card, and additions to the catalogue."""

from datetime import date
from typing import Annotated, Self

from pydantic import Field, model_validator

from gpuledger.models.settings.base import (
    Currency,
    Dated,
    Name,
    Patterns,
    Price,
    Section,
    written_as,
)


class RateCardEntry(Dated):
    per_gpu_hour: Price
    currency: Currency = "USD"
    hosts: Patterns = ()
    cluster: Name | None = None
    gpu_model: Name | None = None
    gpu_count: Annotated[int, Field(gt=0, le=1024)] | None = None
    team: Name | None = None

    @model_validator(mode="after")
    def _gpu_count_has_hosts(self) -> Self:
        if self.gpu_count and not self.hosts:
            raise ValueError("gpu_count needs `hosts`, to say which machines have that many")
        return self


class GpuModel(Section):
    # Models are matched on letters and digits, so a name with none would match every GPU.
    name: Annotated[str, written_as(".*[A-Za-z0-9].*", "nvidia-smi gives it, such as H100")]
    memory_gib: Annotated[float, Field(gt=0)] | None = None
    idle_power_w: Annotated[float, Field(gt=0)] | None = None
    max_power_w: Annotated[float, Field(gt=0)] | None = None
    fp16_tflops: Annotated[float, Field(gt=0)] | None = None


class InstanceType(Section):
    provider: Name
    instance_type: Name
    gpu_model: Name | None = None
    gpu_count: Annotated[float, Field(gt=0, le=1024)]
    region: Name | None = None
    list_price_per_hour: Price | None = None
    currency: Currency = "USD"
    priced_on: date | None = None


class Catalogue(Section):
    gpus: tuple[GpuModel, ...] = ()
    instances: tuple[InstanceType, ...] = ()
