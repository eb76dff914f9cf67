"""The delivery of a month's report."""

from datetime import UTC, date, datetime

import dagster as dg

from gpuledger.models.database import fetch_value
from gpuledger.pipelines.orchestration.common import (
    LoggedProgress,
    plain_failures,
    retry_if_any_left,
)
from gpuledger.pipelines.orchestration.model_assets import month_partitions
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse

DELIVERIES = "deliveries"

# A month in progress is left out, or each day's bill would mail another draft.
_DUE = """
    select max(month) from ledger
    where coalesce(month = $1, true)
        and (month < $2 or month in (select month from closed_months))
"""


def deliveries_asset(first_day: date) -> dg.AssetsDefinition:
    """Apart from `monthly_report`, so that a backfill of reports sends nothing."""

    @dg.asset(
        name=DELIVERIES,
        deps=["monthly_report"],
        group_name="published",
        partitions_def=month_partitions(first_day),
    )
    def deliveries(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> dg.MaterializeResult[None]:
        """A month's report, sent to finance and to the teams, once for each revision."""
        # Imported here, since Dagster loads the definitions in each of its processes.
        from gpuledger.pipelines.deliveries import deliver_report, deliveries_of
        from gpuledger.pipelines.report import write_report

        wanted = context.partition_key if context.has_partition_key else None
        with plain_failures():
            if not deliveries_of(gpuledger_home):
                return dg.MaterializeResult(metadata={"summary": "No delivery is set up"})
            with open_warehouse(gpuledger_home) as warehouse:
                this_month = f"{datetime.now(UTC):%Y-%m}"
                month = fetch_value(warehouse, _DUE, [wanted, this_month])
            if month is None:
                summary = "The month is not over, or has no data"
                return dg.MaterializeResult(metadata={"summary": summary})
            # Written again, since the month may have been closed since `monthly_report` ran.
            report = write_report(gpuledger_home, month)
            result = deliver_report(gpuledger_home, report, LoggedProgress())
        if result.failure:
            retry_if_any_left(context, result.failure)
            raise dg.Failure(result.failure)
        return dg.MaterializeResult(
            metadata={
                "edition": result.edition,
                "sent": result.sent,
                "sent_before": result.sent_before,
            }
        )

    return deliveries
