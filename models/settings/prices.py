"""The rate card, and additions to the catalogue."""

import re
from datetime import date
from decimal import Decimal
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from gpuledger.models.settings.base import (
    Currency,
    Dated,
    Name,
    Patterns,
    Price,
    Section,
    written_as,
)

PROVIDER_SPELLINGS = {"aws": "aws|amazon", "azure": "microsoft|azure", "gcp": "google|gcp"}


def provider_key(name: str) -> str:
    """The provider's name as its bill lines have it."""
    name = name.lower()
    known = (key for key, starts in PROVIDER_SPELLINGS.items() if re.match(rf"({starts})\b", name))
    return next(known, name)


class RateCardEntry(Dated):
    per_gpu_hour: Price
    currency: Currency = "USD"
    hosts: Patterns = ()
    cluster: Name | None = None
    provider: Annotated[Name, AfterValidator(provider_key)] | None = None
    gpu_model: Name | None = None
    partition: Patterns = ()
    qos: Patterns = ()
    gpu_count: Annotated[int, Field(gt=0, le=1024)] | None = None
    team: Name | None = None

    @model_validator(mode="after")
    def _gpu_count_has_hosts(self) -> Self:
        if self.gpu_count and not self.hosts:
            raise ValueError("gpu_count needs `hosts`, to say which machines have that many")
        return self


class Contract(Section):
    """GPUs that are paid for over a term, whether they are used or not."""

    name: Name
    provider: Annotated[Name, AfterValidator(provider_key)]
    gpus: Annotated[int, Field(gt=0, le=10**6)]
    valid_from: date
    valid_to: date
    total: Price | None = None
    per_gpu_hour: Price | None = None
    currency: Currency = "USD"
    gpu_model: Name | None = None
    hosts: Patterns = ()
    cluster: Name | None = None
    gpus_per_host: Annotated[int, Field(gt=0, le=1024)] | None = None
    team: Name | None = None
    billed_as: Patterns = ()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.total is None) == (self.per_gpu_hour is None):
            raise ValueError("give its price as total or as per_gpu_hour, but not both")
        if self.valid_to <= self.valid_from:
            raise ValueError("valid_to must be later than valid_from")
        if self.gpus_per_host and not self.hosts:
            raise ValueError("gpus_per_host needs `hosts`, to say which machines have that many")
        return self

    def as_rate(self) -> RateCardEntry:
        gpu_hours = self.gpus * 24 * (self.valid_to - self.valid_from).days
        shared = self.model_dump(include=set(RateCardEntry.model_fields) - {"per_gpu_hour"})
        price = self.per_gpu_hour or round((self.total or Decimal(0)) / gpu_hours, 12)
        return RateCardEntry.model_construct(
            **shared, per_gpu_hour=price, gpu_count=self.gpus_per_host
        )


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
