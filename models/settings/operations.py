"""Advice, builds, checks, reports, exports and schedules. None of it can move the ledger."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from gpuledger.models.settings.base import Name, OneOrMore, Percent, Section
from gpuledger.models.settings.deliveries import Delivery
from gpuledger.models.settings.sources import AwsAccess


class Advice(Section):
    checkpoint_minutes: Annotated[float, Field(gt=0, le=600)] = 2
    commitment_discount_pct: Annotated[float, Field(gt=0, lt=100)] | None = None
    spot_lost_work_pct: Annotated[float, Field(ge=0, lt=100)] = 10
    overhead_pct: Annotated[float, Field(ge=0, le=1000)] = 15
    fold_below_pct: Percent = 1


class Build(Section):
    scheduler: Name | None = None
    memory_limit_mb: int = Field(1500, ge=600)
    keep_samples_days: int | None = Field(None, ge=1, le=36_500)


Advisory = Literal[
    "freshness", "telemetry_coverage", "unowned_spend", "unmatched_spend", "invoices_tie"
]


class Quality(Section):
    min_coverage_pct: Percent = 80
    max_unowned_pct: Percent = 10
    max_unmatched_pct: Percent = 10
    blocking: tuple[Advisory, ...] = ()


class Energy(Section):
    co2_kg_per_kwh: Annotated[float, Field(ge=0, le=5)] | None = None


ExportFormat = Literal["parquet", "focus"]


class Export(AwsAccess):
    to: Name | None = None
    """A folder or an s3:// address."""
    formats: Annotated[tuple[ExportFormat, ...], OneOrMore, Field(min_length=1)] = ("parquet",)


class Report(Section):
    font_folders: tuple[Path, ...] = ()
    use_system_fonts: bool = True
    deliveries: tuple[Delivery, ...] = ()


class Schedule(Section):
    daily_cron: Name = "0 6 * * *"
    # By the 5th, providers have mostly finished last month's bill.
    monthly_cron: Name = "0 7 5 * *"
    poll_cron: Name = "*/5 * * * *"
    watch_seconds: Annotated[int, Field(ge=1)] = 300
    first_day: date = date(2024, 1, 1)
