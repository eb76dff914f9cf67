"""Column mappings, which say how to read a table that is in no known format."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuledger.models.settings.base import Currency, Name, Patterns, Section


class TableMapping(Section):
    """Each kind has a `type`, and its own sections of `columns` and `constants`."""

    files: Patterns = ()
    columns: Section

    @property
    def headers(self) -> list[str]:
        """The columns that a file must have."""
        return [header for _, header in self.columns if header]


class CostColumns(Section):
    started_at: Name
    ended_at: Name | None = None
    last_day: Name | None = None
    cost: Name | None = None
    currency: Name | None = None
    provider: Name | None = None
    account: Name | None = None
    region: Name | None = None
    service: Name | None = None
    description: Name | None = None
    resource_id: Name | None = None
    resource_name: Name | None = None
    instance_type: Name | None = None
    gpu_model: Name | None = None
    gpu_count: Name | None = None
    gpu_hours: Name | None = None
    hours: Name | None = None
    purchase_option: Name | None = None
    team: Name | None = None
    tags: Name | None = None


class CostConstants(Section):
    currency: Currency | None = None
    provider: Name | None = None
    account: Name | None = None
    region: Name | None = None
    service: Name | None = None
    instance_type: Name | None = None
    gpu_model: Name | None = None
    gpu_count: Annotated[float, Field(gt=0, le=1024)] | None = None
    purchase_option: Literal["on_demand", "spot", "committed"] | None = None
    team: Name | None = None


class CostMapping(TableMapping):
    type: Literal["costs"] = "costs"
    columns: CostColumns
    constants: CostConstants = CostConstants()
    tags: dict[Name, Name] = Field(default={})
    period: Literal["hour", "day", "week", "month"] | None = None

    @property
    def headers(self) -> list[str]:
        return [*super().headers, *self.tags.values()]

    @model_validator(mode="after")
    def _says_enough(self) -> Self:
        columns = self.columns
        if not (columns.provider or self.constants.provider):
            raise ValueError("it needs a provider, under `constants` or `columns`")
        has_count = columns.gpu_count or self.constants.gpu_count
        if not (columns.cost or columns.gpu_hours or has_count):
            raise ValueError("`columns` needs cost, or gpu_hours for the rate card to price")
        if columns.ended_at and columns.last_day:
            raise ValueError("give ended_at or last_day, but not both")
        return self


class SampleColumns(Section):
    ts: Name
    util_pct: Name
    host: Name | None = None
    gpu_index: Name | None = None
    gpu_uuid: Name | None = None
    gpu_model: Name | None = None
    mem_used_mib: Name | None = None
    mem_total_mib: Name | None = None
    mem_bandwidth_pct: Name | None = None
    power_w: Name | None = None


class SampleUnits(Section):
    utilization: Literal["percent", "ratio"] = "percent"
    memory: Literal["MiB", "GiB", "MB", "GB", "bytes"] = "MiB"
    power: Literal["W", "mW"] = "W"


class SampleMapping(TableMapping):
    type: Literal["samples"]
    columns: SampleColumns
    units: SampleUnits = SampleUnits()


def _of_its_type(mapping: object) -> object:
    """Chosen here, so that an error names the setting and not each kind of mapping."""
    if isinstance(mapping, TableMapping):
        return mapping
    is_samples = isinstance(mapping, dict) and mapping.get("type") == "samples"
    return (SampleMapping if is_samples else CostMapping).model_validate(mapping)


AnyMapping = Annotated[CostMapping | SampleMapping, BeforeValidator(_of_its_type)]
