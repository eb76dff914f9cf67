"""Alerts and their delivery."""

import re
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gpuledger.models.settings.base import Name, Patterns, Percent, Section, Url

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
_USER = re.compile(r"(?<!\$)\{user\}")
_PLAIN_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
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
    users: Patterns = ()
    """With any, the route takes these users' own weekly messages and nothing else."""

    @model_validator(mode="after")
    def _is_for_users_or_teams(self) -> Self:
        if self.users and (self.teams or self.rules or self.weekly_digest):
            raise ValueError("a route with `users` takes no `teams`, `rules` or `weekly_digest`")
        if _USER.search(self.url) and not self.users:
            raise ValueError('{user} in a url needs `users`, such as users = ["*"]')
        return self

    def reaches(self, user: str) -> bool:
        """A name from a job's record must not be able to add a recipient or change the url."""
        is_safe = not _USER.search(self.url) or _PLAIN_USER.fullmatch(user)
        is_named = any(fnmatchcase(user.lower(), pattern.lower()) for pattern in self.users)
        return bool(is_safe and is_named)

    def for_user(self, user: str | None) -> Self:
        return (
            self.model_copy(update={"url": _USER.sub(lambda _: user, self.url)}) if user else self
        )


class Alerts(Section):
    base_url: Url | None = None
    """Where `<home>/reports` is served."""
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
