"""Where a month's report is sent."""

from typing import Annotated

from pydantic import Field

from gpuledger.models.settings.alerts import Address
from gpuledger.models.settings.base import Patterns
from gpuledger.models.settings.sources import AwsAccess


class Delivery(AwsAccess):
    url: Address = Field(repr=False)
    """An apprise URL, or s3://bucket/prefix."""
    teams: Annotated[Patterns, Field(min_length=1)] | None = None
    """Whose pages it gets. Without this key, it gets the finance copy."""
    drafts: bool = True
