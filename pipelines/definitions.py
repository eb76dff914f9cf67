"""The Dagster assets. Each is a few lines around the function that the CLI calls."""

import dagster as dg

from gpuledger.models.database import fetch_value
from gpuledger.pipelines.build import build
from gpuledger.pipelines.collect import collect_all
from gpuledger.pipelines.home import Home
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.report import write_report
from gpuledger.pipelines.warehouse import open_warehouse
from gpuledger.reports import findings

_POOL = "gpuledger"


class _LoggedProgress(Progress):
    def note(self, message: str) -> None:
        dg.get_dagster_logger().info(message)

    def warn(self, message: str) -> None:
        dg.get_dagster_logger().warning(message)


@dg.asset(pool=_POOL)
def ingested_files() -> dg.MaterializeResult[None]:
    """The sources in gpuledger.toml, loaded into the record."""
    outcomes = list(collect_all(Home.at(), None, _LoggedProgress()))
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    files = sum(outcome.loaded.files_by_label.total() for outcome in outcomes)
    rows = sum(outcome.loaded.rows_by_label.total() for outcome in outcomes)
    return dg.MaterializeResult(metadata={"new_files": files, "new_rows": rows})


@dg.asset(deps=[ingested_files], pool=_POOL)
def warehouse() -> dg.MaterializeResult[None]:
    """The DuckDB warehouse, checked against the bill and published."""
    home = Home.at()
    result = build(home, _LoggedProgress())
    with open_warehouse(home) as connection:
        ledger_rows = fetch_value(connection, "select count(*) from ledger")
    return dg.MaterializeResult(
        metadata={
            "path": dg.MetadataValue.path(home.warehouse),
            "ledger_rows": ledger_rows,
            "days_sliced": result.days_sliced,
        }
    )


@dg.asset(deps=[warehouse])
def report() -> dg.MaterializeResult[None]:
    """The HTML report on all the data."""
    written = write_report(Home.at())
    headlines = ". ".join(map(findings.headline, written.figures.parts))
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(written.path), "summary": headlines}
    )


defs = dg.Definitions(
    assets=[ingested_files, warehouse, report],
    jobs=[dg.define_asset_job("analyze", description="Ingest, build and report.")],
    # A process for each asset would cost more than the assets do.
    executor=dg.in_process_executor,
)
