"""Where and how a build runs."""

from pydantic import Field

from gpuledger.models.settings.base import Name, Section


class Build(Section):
    scheduler: Name | None = None
    memory_limit_mb: int = Field(1500, ge=600)
    keep_samples_days: int | None = Field(None, ge=1, le=36_500)
