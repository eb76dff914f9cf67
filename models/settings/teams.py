"""Who owns what."""

from typing import Annotated

from pydantic import Field

from gpuledger.models.settings.base import Dated, Name, Patterns, Section, written_as


class TeamRule(Dated):
    team: Name
    user: Patterns = ()
    from_team: Patterns = ()
    run_team: Patterns = ()
    job_name: Patterns = ()
    experiment: Patterns = ()
    host: Patterns = ()
    resource_id: Patterns = ()
    account: Patterns = ()
    tag: Annotated[str, written_as("[^=]+=.*", "key=value")] | None = None
    only_if_unowned: bool = False


class Teams(Section):
    tag_keys: Patterns = ("team",)
    aliases: dict[str, Name] = Field(default={})
    rules: tuple[TeamRule, ...] = ()

    @property
    def by_lower_case_alias(self) -> dict[str, str]:
        return {spelling.lower(): team for spelling, team in self.aliases.items()}
