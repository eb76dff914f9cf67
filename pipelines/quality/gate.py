"""Stops a build, or warns, when a blocking check fails."""

from collections.abc import Iterable
from datetime import UTC, datetime

from gpuledger.models.database import Connection
from gpuledger.models.errors import CheckFailedError
from gpuledger.models.settings import Settings
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.quality.check import Check, Outcome, run_checks
from gpuledger.pipelines.quality.suites import advisory_checks


class BlockedError(CheckFailedError):
    def __init__(self, outcomes: list[Outcome]) -> None:
        super().__init__(outcomes)
        self.outcomes = outcomes

    def __str__(self) -> str:
        failed = "\n".join(each.describe() for each in self.outcomes if each.blocks)
        return f"A blocking check failed.\n{failed}\nThe warehouse was left as it was."


def require(connection: Connection, checks: Iterable[Check]) -> None:
    outcomes = run_checks(connection, checks)
    if any(outcome.blocks for outcome in outcomes):
        raise BlockedError(outcomes)


def apply_user_checks(
    connection: Connection, settings: Settings, progress: Progress, strict: bool
) -> None:
    """Runs the checks listed under `[quality] blocking`. They need all months of the views."""
    advisories = advisory_checks(settings, datetime.now(UTC).date())
    checks = [check for check in advisories if check.is_blocking]
    if strict:
        require(connection, checks)
        return
    for outcome in run_checks(connection, checks):
        if outcome.problems:
            progress.warn(
                f"The blocking check {outcome.check.name} failed, so `close`, `check` and Dagster "
                f"will refuse these figures. {' '.join(outcome.problems)} {outcome.check.remedy}"
            )
