"""The reports, the export and the alerts."""

from collections.abc import Iterator
from datetime import UTC, date, datetime

import dagster as dg

from gpuledger.models.database import fetch_value
from gpuledger.models.settings import load_settings
from gpuledger.pipelines.orchestration.common import (
    LoggedProgress,
    plain_failures,
    retry_if_any_left,
)
from gpuledger.pipelines.orchestration.model_assets import WAREHOUSE, month_partitions
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse

FAILED_RUN_TAG = "gpuledger/failed_run"


@dg.asset(deps=[WAREHOUSE], group_name="published")
def report(gpuledger_home: dg.ResourceParam[Home]) -> dg.MaterializeResult[None]:
    """The report on all the data, in <home>/reports."""
    return _write_report(gpuledger_home, None)


@dg.asset(deps=[WAREHOUSE], group_name="published")
def current_report(gpuledger_home: dg.ResourceParam[Home]) -> dg.MaterializeResult[None]:
    """The report on the latest month that has begun and has data, in <home>/reports/YYYY-MM."""
    with plain_failures(), open_warehouse(gpuledger_home) as warehouse:
        query = "select max(month) from ledger where month <= ?"
        month = fetch_value(warehouse, query, [f"{datetime.now(UTC):%Y-%m}"])
    if month is None:
        return dg.MaterializeResult(metadata={"summary": "There is no data yet"})
    return _write_report(gpuledger_home, month)


def monthly_report_asset(first_day: date) -> dg.AssetsDefinition:
    months = month_partitions(first_day)

    @dg.asset(deps=[WAREHOUSE], group_name="published", partitions_def=months)
    def monthly_report(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> dg.MaterializeResult[None]:
        """One invoice month's report and chargeback, in <home>/reports/YYYY-MM."""
        wanted = context.partition_key if context.has_partition_key else None
        with plain_failures(), open_warehouse(gpuledger_home) as warehouse:
            query = "select max(month) from ledger where coalesce(month = ?, true)"
            month = fetch_value(warehouse, query, [wanted])
        if month is None:  # a backfill may well begin before the data does
            return dg.MaterializeResult(metadata={"summary": "There is no data for this month"})
        return _write_report(gpuledger_home, month)

    return monthly_report


def _write_report(home: Home, month: str | None) -> dg.MaterializeResult[None]:
    # Imported here, since Dagster loads the definitions in each of its processes.
    from gpuledger.pipelines.report import write_report
    from gpuledger.reports import findings

    with plain_failures():
        written = write_report(home, month, progress=LoggedProgress())
    headlines = ". ".join(map(findings.headline, written.figures.parts))
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(written.path), "summary": headlines}
    )


@dg.asset(deps=[WAREHOUSE], group_name="published", output_required=False)
def export(gpuledger_home: dg.ResourceParam[Home]) -> Iterator[dg.MaterializeResult[None]]:
    """The views or the ledger, if the settings name a place for them."""
    from gpuledger.pipelines.export import write
    from gpuledger.pipelines.export.places import place_at

    with plain_failures():
        settings = load_settings(gpuledger_home.settings_file).export
        if settings.to is None:
            return
        place = place_at(settings.to, settings, gpuledger_home.folder)
        results = {
            str(each): str(write.export(gpuledger_home, place, each, None, LoggedProgress()))
            for each in settings.formats
        }
    yield dg.MaterializeResult(metadata={"to": settings.to, **results})


# Runs last. If an earlier step fails, the `failed_runs` sensor sends the alerts instead.
@dg.asset(deps=[WAREHOUSE, report, current_report], group_name="published")
def alerts(
    context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
) -> dg.MaterializeResult[None]:
    """What is new or resolved, sent to each team."""
    from gpuledger.pipelines.alerts.delivery import deliver

    with plain_failures():
        result = deliver(gpuledger_home, failed_run=context.run.tags.get(FAILED_RUN_TAG))
    if result.failure:
        retry_if_any_left(context, result.failure)
        raise dg.Failure(result.failure)
    return dg.MaterializeResult(
        metadata={
            "open": len(result.alerts),
            "messages_sent": result.messages_sent,
            "with_no_route": result.unrouted,
            "titles": [alert.title for alert in result.alerts[:50]],
        }
    )
