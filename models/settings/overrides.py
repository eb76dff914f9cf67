"""Overrides and exemptions: where a person overrules the rules."""

from datetime import date
from typing import Literal, Self

from pydantic import model_validator

from gpuledger.models.settings.base import Name, Patterns, Section

Category = Literal[
    "productive",
    "exploration",
    "headroom",
    "idle",
    "over_provisioning",
    "oom_retry",
    "ablation_tax",
    "interrupted",
]
CONDITIONS = ("run_id", "job_name", "experiment", "user", "team", "host", "resource_id")


class Override(Section):
    reason: Name
    author: Name
    expires: date
    """The first day of use that it does not cover. Earlier days stay as it left them."""
    valid_from: date | None = None
    category: Category = "headroom"
    only_categories: tuple[Category | Literal["unobserved", "unused_commitment"], ...] = ()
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
