"""Who owns a run, what it is for, its kind, and where a person overrules the waste rules."""

from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.settings.base import Dated, Name, OneOrMore, Patterns, Section, written_as

KeyAndValue = Annotated[str, written_as("[^=]+=.*", "key=value")]
DimensionName = Annotated[
    str, written_as("[A-Za-z][A-Za-z0-9_-]{0,39}", "up to 40 letters, digits, - and _")
]


class _Conditions(Dated):
    user: Patterns = ()
    run_team: Patterns = ()
    job_name: Patterns = ()
    experiment: Patterns = ()
    host: Patterns = ()
    resource_id: Patterns = ()
    account: Patterns = ()
    partition: Patterns = ()
    qos: Patterns = ()
    under_account: Patterns = ()
    tag: KeyAndValue | None = None
    label: KeyAndValue | None = None


class TeamRule(_Conditions):
    team: Name
    from_team: Patterns = ()
    only_if_unowned: bool = False


class DimensionRule(_Conditions):
    value: Name
    team: Patterns = ()
    from_value: Patterns = ()
    only_if_unlabelled: bool = False


class Dimension(Section):
    keys: Annotated[tuple[Name, ...], OneOrMore] | None = None
    """If None, the dimension's own name."""
    aliases: dict[str, Name] = Field(default={})
    rules: tuple[DimensionRule, ...] = ()

    @property
    def by_lower_case_alias(self) -> dict[str, str]:
        return {spelling.lower(): value for spelling, value in self.aliases.items()}

    def unaliased(self, value: str) -> str:
        return self.by_lower_case_alias.get(value.lower(), value)


class Teams(Section):
    tag_keys: Patterns = ("team",)
    aliases: dict[str, Name] = Field(default={})
    account_depth: Annotated[int, Field(ge=1, le=100)] | None = None
    rules: tuple[TeamRule, ...] = ()

    @property
    def by_lower_case_alias(self) -> dict[str, str]:
        return {spelling.lower(): team for spelling, team in self.aliases.items()}


class KindRule(Section):
    kind: Literal["training", "interactive", "inference"]
    job_name: Patterns = ()
    user: Patterns = ()
    run_team: Patterns = ()


# The user's rules are tried first, so they override these.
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


if TYPE_CHECKING:
    NewCategory = str
    OverriddenCategory = str
else:
    NewCategory = Literal[*(c.name for c in CATEGORIES.values() if c.may_be_set_by_override)]
    OverriddenCategory = Literal[*(c.name for c in CATEGORIES.values() if c.may_be_overridden)]
CONDITIONS = ("run_id", "job_name", "experiment", "user", "team", "host", "resource_id")


class Override(Section):
    reason: Name
    author: Name
    expires: date
    """The first day of use that it does not cover. It keeps applying to earlier days."""
    valid_from: date | None = None
    category: NewCategory = "headroom"
    only_categories: tuple[OverriddenCategory, ...] = ()
    run_id: Patterns = ()
    job_name: Patterns = ()
    experiment: Patterns = ()
    user: Patterns = ()
    team: Patterns = ()
    host: Patterns = ()
    resource_id: Patterns = ()

    @model_validator(mode="after")
    def _says_what_it_covers(self) -> Self:
        if not any(getattr(self, name) for name in CONDITIONS):
            raise ValueError(f"say what it covers, with any of: {', '.join(CONDITIONS)}")
        if self.valid_from and self.expires <= self.valid_from:
            raise ValueError("expires must be later than valid_from")
        return self
