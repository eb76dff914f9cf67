"""What the sections of the settings are made of."""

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


def _as_variable_name(text: str) -> str:
    """Messages quote the name, so a token that was pasted in its place must not pass for one."""
    if not re.fullmatch("[A-Z_][A-Z0-9_]*", text):
        raise ValueError("give the name of an environment variable, in capitals, and not its value")
    return text


Patterns = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Currency = Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)]
Name = Annotated[str, StringConstraints(min_length=1)]
VariableName = Annotated[str, AfterValidator(_as_variable_name)]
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
