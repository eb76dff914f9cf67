"""The settings in `gpuledger.toml`. All have defaults."""

import difflib
import tomllib
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from gpuledger.models.errors import GpuledgerError

Patterns = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Currency = Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)]
Name = Annotated[str, StringConstraints(min_length=1)]
Price = Annotated[Decimal, Field(gt=0, lt=10**12)]
Percent = Annotated[float, Field(ge=0, le=100)]
Minutes = Annotated[float, Field(ge=0, le=10**6)]
# The per-day step reads this far into the neighbouring days, so it must stay under a day.
StreakMinutes = Annotated[float, Field(gt=0, le=720)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Dated(_Section):
    valid_from: date | None = None
    valid_to: date | None = None

    @model_validator(mode="after")
    def _dates_are_in_order(self) -> Self:
        if self.valid_from and self.valid_to and self.valid_to <= self.valid_from:
            raise ValueError("valid_to must be later than valid_from")
        return self


class Thresholds(_Section):
    idle_util_pct: Percent = Field(5, description="A GPU under this utilisation is doing no work")
    idle_minutes: StreakMinutes = Field(
        15, description="A held GPU is idle after this long without work"
    )
    work_gap_minutes: StreakMinutes = Field(
        15, description="On a host with no run records, a pause this long ends a stretch of work"
    )
    unused_gpu_minutes: Minutes = Field(
        30, description="A run must last this long for a GPU that never works to count as unused"
    )
    hung_util_pct: Percent = Field(95, description="A hung GPU reads at least this utilisation")
    hung_power_pct: Percent = Field(
        15, description="Near-idle power: at most this share of the way from idle to full power"
    )
    hung_minutes: StreakMinutes = Field(
        30, description="A GPU is hung after this long fully busy at near-idle power"
    )
    stalled_util_pct: Percent = Field(30, description="A 15-minute mean under this is low")
    stalled_minutes: Minutes = Field(
        30, description="A GPU is stalled after this long with low means"
    )
    lost_work_minutes: Minutes = Field(
        60, description="Work assumed lost in a failure when no checkpoint time is known"
    )
    trial_minutes: Minutes = Field(
        30, description="A discarded trial was cancelled or failed within this time"
    )
    trial_follow_up_hours: Minutes = Field(
        24, description="A discarded trial's experiment ran again within this time"
    )
    launch_minutes: Minutes = Field(
        30, description="A run that starts this soon after its machine's launch owns the wait"
    )
    dormant_service_hours: Minutes = Field(
        24, description="An inference service with no work for this long is idle, not headroom"
    )


class RateCardEntry(_Dated):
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


class TeamRule(_Dated):
    team: Name
    user: Patterns = ()
    run_team: Patterns = ()
    job_name: Patterns = ()
    experiment: Patterns = ()
    host: Patterns = ()
    resource_id: Patterns = ()
    account: Patterns = ()
    tag: Annotated[str, StringConstraints(pattern="^[^=]+=")] | None = None
    only_if_unowned: bool = False


class Teams(_Section):
    tag_keys: Patterns = ("team",)
    aliases: dict[str, Name] = {}
    rules: tuple[TeamRule, ...] = ()


class KindRule(_Section):
    kind: Literal["training", "interactive", "inference"]
    job_name: Patterns = ()
    user: Patterns = ()
    run_team: Patterns = ()


# They follow the user's rules, which can therefore overrule them.
BUILT_IN_KIND_RULES = (
    KindRule(
        kind="interactive",
        job_name=(
            "*jupyter*",
            "*notebook*",
            "bash",
            "sh",
            "zsh",
            "interactive",
            "*vscode*",
            "code-server*",
            "sys/dashboard/*",
        ),
    ),
    KindRule(kind="inference", job_name=("serve", "serve[-_]*", "*[-_]serve", "*serving*")),
)


class GpuModel(_Section):
    name: Name
    memory_gib: Annotated[float, Field(gt=0)] | None = None
    idle_power_w: Annotated[float, Field(gt=0)] | None = None
    max_power_w: Annotated[float, Field(gt=0)] | None = None
    fp16_tflops: Annotated[float, Field(gt=0)] | None = None


class InstanceType(_Section):
    provider: Name
    instance_type: Name
    gpu_model: Name | None = None
    gpu_count: Annotated[float, Field(gt=0, le=1024)]
    region: Name | None = None
    list_price_per_hour: Price | None = None
    currency: Currency = "USD"
    priced_on: date | None = None


class Catalogue(_Section):
    gpus: tuple[GpuModel, ...] = ()
    instances: tuple[InstanceType, ...] = ()


class FileSource(_Section):
    path: Path
    host: Name | None = None
    timezone: Name | None = None
    columns: Name | None = None


class Settings(_Section):
    assumed_currency: Currency | None = None
    thresholds: Thresholds = Thresholds.model_validate({})
    rate_card: tuple[RateCardEntry, ...] = ()
    teams: Teams = Teams()
    kind_rules: tuple[KindRule, ...] = ()
    catalogue: Catalogue = Catalogue()
    files: tuple[FileSource, ...] = ()


def load_settings(path: Path) -> Settings:
    if not path.exists():
        return Settings()
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
        return Settings.model_validate(values)
    except UnicodeDecodeError:
        raise GpuledgerError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise GpuledgerError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        problems = "\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())
        raise GpuledgerError(problems) from None


def _explain(problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    place = "".join(
        f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location
    ).lstrip(".")
    if problem["type"] == "tuple_type" and _section_at(location) is not None:
        return f"`{place}` is a list. Start each entry with [[{place}]], in double brackets."
    if problem["type"] != "extra_forbidden":
        return f"`{place}`: {problem['msg'].removeprefix('Value error, ')}."
    known = list((_section_at(location[:-1]) or Settings).model_fields)
    if close := difflib.get_close_matches(location[-1], known, n=1):
        return f"unknown setting `{place}`. Did you mean `{close[0]}`?"
    if close := difflib.get_close_matches(location[-1], list(Thresholds.model_fields), n=1):
        return f"unknown setting `{place}`. Did you mean `{close[0]}`, under [thresholds]?"
    return f"unknown setting `{place}`. The settings here are: {', '.join(known)}."


def _section_at(location: tuple[int | str, ...]) -> type[BaseModel] | None:
    section: type[BaseModel] = Settings
    for name in (part for part in location if isinstance(part, str)):
        annotation = section.model_fields[name].annotation
        for candidate in (annotation, *get_args(annotation)):
            if isinstance(candidate, type) and issubclass(candidate, BaseModel):
                section = candidate
                break
        else:
            return None
    return section
