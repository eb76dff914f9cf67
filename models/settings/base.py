"""Types shared by the sections of the settings."""

import re
from datetime import date
from decimal import Decimal
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from gpuledger.models.errors import GpuledgerError


def written_as(pattern: str, how: str) -> AfterValidator:
    """Validates against a pattern. The error never quotes the text, which may be a secret."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"write it as {how}")
        return text

    return AfterValidator(check)


def is_month(text: str) -> bool:
    return bool(re.fullmatch(r"[12][0-9]{3}-(0[1-9]|1[0-2])", text))


def _as_month(text: object) -> object:
    if not is_month(str(text)):
        raise ValueError(f'{text} is not a month. Write it as YYYY-MM, in quotes: "2026-03"')
    return text


Month = Annotated[str, BeforeValidator(_as_month)]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Patterns = Annotated[tuple[str, ...], OneOrMore]
Currency = Annotated[
    str, StringConstraints(to_upper=True), written_as("[A-Z]{3}", 'a code such as "USD"')
]
Name = Annotated[str, StringConstraints(min_length=1)]
# Messages quote this name, so reject a token that was pasted in its place.
VariableName = Annotated[
    str, written_as("[A-Z_][A-Z0-9_]*", "the name of an environment variable, in capitals")
]
Url = Annotated[
    str,
    written_as(
        r"https?://[^/@?#\s]+(/[^?#\s]*)?",
        "http://host:port or https://host/path, with no password or query",
    ),
]
Price = Annotated[Decimal, Field(gt=0, lt=10**12)]
Percent = Annotated[float, Field(ge=0, le=100)]
Minutes = Annotated[float, Field(ge=0, le=10**6)]
# The per-day step reads this far into the neighbouring days, so it must stay under a day.
StreakMinutes = Annotated[float, Field(gt=0, le=720)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Dated(Section):
    valid_from: date | None = None
    valid_to: date | None = None

    @model_validator(mode="after")
    def _dates_are_in_order(self) -> Self:
        if self.valid_from and self.valid_to and self.valid_to <= self.valid_from:
            raise ValueError("valid_to must be later than valid_from")
        return self


class Source(Section):
    """Where `collect` pulls from. Each kind has a `type` of its own."""


def check_month(month: str | None) -> None:
    if month is not None and not is_month(month):
        raise GpuledgerError(f"{month} is not a month. Write it as YYYY-MM.")
