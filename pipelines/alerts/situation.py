"""The alert rules' input: the warehouse up to the end of one day, and the alerts still open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from importlib.resources import files

from gpuledger.models.alert import Alert
from gpuledger.models.database import Connection, Row, fetch_rows
from gpuledger.models.freshness import BILL, RECORDS, SAMPLES, read_watermarks
from gpuledger.models.settings import Settings
from gpuledger.models.settings.alerts import Rule
from gpuledger.reports.formats import Unit


@dataclass(frozen=True)
class Situation:
    warehouse: Connection
    settings: Settings
    day: date
    open_alerts: Mapping[str, Alert] = field(default_factory=dict)
    last_pulls: Mapping[str, datetime | None] = field(default_factory=dict)
    """Each source's last good pull, or None if it has had none."""
    failed_run: str | None = None

    @property
    def cutoff(self) -> datetime:
        return datetime.combine(self.day + timedelta(days=1), time())

    @cached_property
    def watermarks(self) -> list[Row]:
        return read_watermarks(self.warehouse, self.cutoff)

    def watermark_of(self, *kinds: str) -> datetime | None:
        return max((row["until"] for row in self.watermarks if row["kind"] in kinds), default=None)

    def last_whole_day(self, *kinds: str) -> date | None:
        until = self.watermark_of(*kinds or (BILL, SAMPLES, RECORDS))
        # A day's last reading or job may end a little before midnight.
        return until and (until + timedelta(hours=1)).date() - timedelta(days=1)

    def days_since(self, moment: datetime) -> int:
        """The number of whole days between `moment` and today."""
        return (self.cutoff - moment).days - 1

    def is_stale(self, moment: datetime) -> bool:
        return self.days_since(moment) >= self.settings.alerts.stale_days

    def still_open(self, rule: Rule) -> list[Alert]:
        """A rule that lacks data keeps its alerts open."""
        return [alert for alert in self.open_alerts.values() if alert.rule == rule]

    def floor(self, unit: Unit) -> Decimal:
        limits = self.settings.alerts
        return limits.min_amount if unit.is_money else limits.min_gpu_hours

    def rows(self, query: str, **parameters: object) -> list[Row]:
        return fetch_rows(self.warehouse, query, parameters)


def query_file(name: str) -> str:
    return (files("gpuledger.pipelines.alerts") / "queries" / f"{name}.sql").read_text("utf-8")


def in_cents(amount: Decimal | float) -> Decimal:
    return round(Decimal(amount), 2)


def amount_fields(unit: Unit, size: Decimal | float) -> Row:
    """An alert's money, or its GPU-hours where they have no price."""
    if unit.is_money:
        return {"amount": in_cents(size), "currency": unit.currency}
    return {"gpu_hours": round(float(size), 2)}
