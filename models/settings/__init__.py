"""The settings in `gpuledger.toml`. All have defaults."""

import difflib
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.alerts import Alerts
from gpuledger.models.settings.attribution import (
    Dimension,
    DimensionName,
    KindRule,
    Override,
    Teams,
)
from gpuledger.models.settings.base import Currency, Section, Source, written_as
from gpuledger.models.settings.disputes import approved_overrides
from gpuledger.models.settings.finance import Finance
from gpuledger.models.settings.logs import LogPattern
from gpuledger.models.settings.mappings import AnyMapping
from gpuledger.models.settings.operations import (
    Advice,
    Build,
    Energy,
    Export,
    Quality,
    Report,
    Schedule,
)
from gpuledger.models.settings.prices import Catalogue, Contract, RateCardEntry
from gpuledger.models.settings.sources import SOURCE_TYPES
from gpuledger.models.settings.thresholds import Thresholds


def _as_its_type(values: object) -> Source:
    kind = values.get("type") if isinstance(values, dict) else None
    if not isinstance(kind, str) or kind not in SOURCE_TYPES:
        raise ValueError(f"it needs a `type`, one of: {', '.join(sorted(SOURCE_TYPES))}")
    return SOURCE_TYPES[kind].model_validate(values)


def _named_once(contracts: tuple[Contract, ...]) -> tuple[Contract, ...]:
    if len({contract.name for contract in contracts}) < len(contracts):
        raise ValueError("each contract needs a name of its own")
    return contracts


SourceName = Annotated[str, written_as("[A-Za-z0-9_-]+", "letters, digits, - and _")]


class Settings(Section):
    assumed_currency: Currency | None = None
    thresholds: Thresholds = Thresholds.model_validate({})
    rate_card: tuple[RateCardEntry, ...] = ()
    contracts: Annotated[tuple[Contract, ...], AfterValidator(_named_once)] = ()
    teams: Teams = Teams()
    dimensions: dict[DimensionName, Dimension] = Field(default={})
    kind_rules: tuple[KindRule, ...] = ()
    log_patterns: tuple[LogPattern, ...] = ()
    catalogue: Catalogue = Catalogue()
    overrides: tuple[Override, ...] = ()
    sources: dict[SourceName, Annotated[Source, BeforeValidator(_as_its_type)]] = Field(default={})
    mappings: dict[SourceName, AnyMapping] = Field(default={})
    finance: Finance = Finance.model_validate({})
    report: Report = Report.model_validate({})
    energy: Energy = Energy()
    export: Export = Export()
    advice: Advice = Advice.model_validate({})
    alerts: Alerts = Alerts.model_validate({})
    quality: Quality = Quality.model_validate({})
    schedule: Schedule = Schedule.model_validate({})
    build: Build = Build.model_validate({})

    @model_validator(mode="after")
    def _dimensions_are_declared(self) -> Self:
        if len({name.lower() for name in self.dimensions}) < len(self.dimensions):
            raise ValueError("two dimensions' names differ only in case")
        named = (
            *(each.dimension for each in self.finance.budgets),
            *(self.alerts.dimensions or ()),
        )
        for name in filter(None, named):
            if name not in self.dimensions:
                raise ValueError(f"a budget or alert names `{name}`. Declare [dimensions.{name}]")
        return self


def load_settings(path: Path) -> Settings:
    """The disputes that were approved in the file's home follow its own overrides."""
    settings = _read_settings(path)
    overrides = (*settings.overrides, *approved_overrides(path.parent))
    return settings.model_copy(update={"overrides": overrides})


def _read_settings(path: Path) -> Settings:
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
        problems = "\n".join(f"{path}: {_explain(problem, values)}" for problem in error.errors())
        raise GpuledgerError(problems) from None
    except (RecursionError, ValueError, ArithmeticError):
        raise GpuledgerError(
            f"{path} holds a number that is too long, or a value that is nested too deeply."
        ) from None


def _explain(problem: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    location = problem["loc"]
    place = "".join(
        f"[{part + 1}]" if isinstance(part, int) else f".{part}"
        for part in location
        if part != "[key]"
    ).lstrip(".")
    if problem["type"] == "tuple_type" and _section_at(location, values) is not None:
        return f"`{place}` is a list. Start each entry with [[{place}]], in double brackets."
    if problem["type"] == "missing":
        return f"`{place}` is needed."
    if problem["type"] in ("decimal_parsing", "float_parsing"):
        return f"`{place}`: write it as a plain number, such as 1.80."
    if problem["type"] != "extra_forbidden":
        return f"`{place}`: " * bool(place) + f"{problem['msg'].removeprefix('Value error, ')}."
    known = list((_section_at(location[:-1], values) or Settings).model_fields)
    # Uncommenting a setting but not its heading leaves it under the previous heading.
    if heading := _heading_of(location[-1]):
        return f"unknown setting `{place}`. `{location[-1]}` belongs {heading}."
    if close := difflib.get_close_matches(location[-1], known, n=1):
        return f"unknown setting `{place}`. Did you mean `{close[0]}`?"
    if close := difflib.get_close_matches(location[-1], list(Thresholds.model_fields), n=1):
        return f"unknown setting `{place}`. Did you mean `{close[0]}`, under [thresholds]?"
    return f"unknown setting `{place}`. The settings here are: {', '.join(known)}."


def _heading_of(name: str) -> str | None:
    if name in Settings.model_fields:
        return "at the top of the file, before any [heading]"
    sections = {heading: field.default for heading, field in Settings.model_fields.items()}
    headings = [
        f"[{heading}]"
        for heading, section in sections.items()
        if isinstance(section, Section) and name in type(section).model_fields
    ]
    return f"under {' or '.join(headings)}" if headings else None


def _section_at(
    location: tuple[int | str, ...], values: Mapping[str, Any]
) -> type[BaseModel] | None:
    section: type[BaseModel] = Settings
    if location[:1] == ("sources",) and len(location) > 1:
        section, location = SOURCE_TYPES[values["sources"][location[1]]["type"]], location[2:]
    # A part that is no field is a list's position or a table's key.
    for name in (part for part in location if part in section.model_fields):
        assert isinstance(name, str)
        annotation = section.model_fields[name].annotation
        for candidate in (annotation, *get_args(annotation)):
            if isinstance(candidate, type) and issubclass(candidate, BaseModel):
                section = candidate
                break
        else:
            return None
    return section
