"""Alerts and their delivery."""

import re
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gpuledger.models.settings.base import Name, Patterns, Percent, Section

Rule = Literal[
    "waste_regression",
    "idle_instance",
    "oom_loop",
    "budget",
    "unused_commitment",
    "stale_data",
    "closed_month_changed",
]
VARIABLE = re.compile(r"\$\{(\w+)\}")
Floor = Annotated[Decimal, Field(ge=0, lt=10**12)]


def _holds_no_password(url: str) -> str:
    if re.search(r"://[^/?@]*:[^/?@]+@|[?&]pass(word)?=[^&]", VARIABLE.sub("", url)):
        raise ValueError("keep the password in the environment, and write ${ITS_NAME} here")
    return url


Address = Annotated[Name, AfterValidator(_holds_no_password)]


class Route(Section):
    url: Address = Field(repr=False)
    teams: Patterns = ()
    """With none, the route takes what no other route does."""
    rules: tuple[Rule, ...] = ()
    weekly_digest: bool = False


class Alerts(Section):
    routes: tuple[Route, ...] = ()
    owners: dict[str, Name] = Field(default={})
    default_owner: Name = "gpuledger admin"
    muted_rules: tuple[Rule, ...] = ()
    min_amount: Floor = Decimal(100)
    min_gpu_hours: Floor = Decimal(50)
    regression_points: Percent = 5
    regression_deviations: Annotated[float, Field(ge=0, le=100)] = 2.5
    dimensions: Patterns | None = None
    """Those that `waste_regression` watches. If None, all."""
    idle_hours: Annotated[float, Field(gt=0, le=24 * 30)] = 2
    oom_attempts: Annotated[int, Field(ge=1)] = 3
    budget_pcts: tuple[Annotated[int, Field(gt=0, le=1000)], ...] = (100,)
    expiry_days: Annotated[int, Field(ge=0, le=366)] = 30
    stale_days: Annotated[int, Field(ge=1, le=366)] = 3
