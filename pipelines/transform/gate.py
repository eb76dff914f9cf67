"""Checks a published warehouse, or a new one before it is published."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from gpuledger.models.database import Connection, fetch_value
from gpuledger.models.engine.graph import all_models
from gpuledger.models.errors import CheckFailedError
from gpuledger.models.settings import load_settings
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.quality.check import Outcome
from gpuledger.pipelines.quality.suites import all_checks
from gpuledger.pipelines.quality.validation import validate
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.pipelines.transform.build import build


@dataclass
class Verdict:
    outcomes: list[Outcome] = field(default_factory=list)
    rows_by_model: dict[str, int] = field(default_factory=dict)
    """Empty unless the models were built. A large build keeps only some of them whole."""

    @property
    def blocking(self) -> list[str]:
        return [outcome.check.name for outcome in self.outcomes if outcome.blocks]


def check_published(home: Home) -> Verdict:
    with open_warehouse(home) as warehouse:
        return Verdict(_run_checks(home, warehouse))


def build_if_sound(home: Home, progress: Progress) -> Verdict:
    """Where a blocking check fails, the last warehouse stays in place."""
    verdict = Verdict()

    def gate(models: Connection) -> None:
        verdict.outcomes = _run_checks(home, models)
        tables = {name for (name,) in models.sql("select table_name from duckdb_tables").fetchall()}
        verdict.rows_by_model = {
            name: fetch_value(models, f"select count(*) from {name}")
            for name, model in all_models().items()
            if name in tables or model.layer == "marts"
        }
        if verdict.blocking:
            raise CheckFailedError

    try:
        result = build(home, progress, before_publishing=gate)
    except CheckFailedError:
        if verdict.blocking:
            return verdict
        raise
    return check_published(home) if result.was_up_to_date else verdict


def _run_checks(home: Home, connection: Connection) -> list[Outcome]:
    settings = load_settings(home.settings_file)
    return validate(connection, all_checks(settings, datetime.now(UTC).date()))
