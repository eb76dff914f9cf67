"""What an alert says. Open ones are stored, so a field is only ever added, with a default."""

import hashlib
from datetime import date
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

from gpuledger.models.settings.alerts import Rule


class Alert(BaseModel):
    model_config = ConfigDict(frozen=True)

    rule: Rule
    team: str | None = None
    """None where it concerns the whole fleet."""
    category: str | None = None
    subject: str = ""
    """What it is about, such as a host."""
    owner: str = ""
    day: date
    title: str
    amount: Decimal | None = None
    currency: str | None = None
    gpu_hours: float | None = None
    evidence: tuple[str, ...]
    runs: tuple[str, ...] = ()
    next_step: str
    links: tuple[str, ...] = ()
    """To its first runs on the team's page, or else to that page."""
    stage: str = ""
    """An open alert is sent once for each stage that it reaches."""
    lapses_on: date | None = None
    """From this day it is no longer watched, and its end is no news."""
    usual_share: float | None = None
    """For a regression: the share before it, to which the team must return."""

    @property
    def id(self) -> str:
        return alert_id(self.rule, self.team, self.category, self.subject)


def alert_id(rule: Rule, team: str | None, category: str | None, subject: str) -> str:
    """The same each time that the same thing goes wrong, so that a snooze outlasts one episode."""
    return hashlib.sha256(repr((rule, team, category, subject)).encode()).hexdigest()[:8]
