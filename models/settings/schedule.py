"""When Dagster runs."""

from datetime import date
from typing import Annotated

from pydantic import Field

from gpuledger.models.settings.base import Name, Section


class Schedule(Section):
    daily_cron: Name = "0 6 * * *"
    # By the 5th, providers have mostly finished last month's bill.
    monthly_cron: Name = "0 7 5 * *"
    poll_cron: Name = "*/5 * * * *"
    watch_seconds: Annotated[int, Field(ge=1)] = 300
    first_day: date = date(2024, 1, 1)
