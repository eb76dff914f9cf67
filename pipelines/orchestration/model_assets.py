"""The daily slices, the SQL models with their checks, and the published warehouse."""

import re
from collections.abc import Iterator
from datetime import date
from itertools import starmap
from typing import Any

import dagster as dg

from gpuledger.models.database import fetch_rows, fetch_value
from gpuledger.models.engine.graph import Model, all_models, needed_for
from gpuledger.models.engine.stages import month_results
from gpuledger.models.settings import Settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.views import MARTS
from gpuledger.pipelines.orchestration.common import WRITER_POOL, LoggedProgress, plain_failures
from gpuledger.pipelines.orchestration.deprecated import DEPRECATED_MODELS
from gpuledger.pipelines.orchestration.source_assets import record_key
from gpuledger.pipelines.quality.check import Check, Outcome, Verdict
from gpuledger.pipelines.quality.suites import published_checks
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.pipelines.transform.build import build_and_check, build_months, slice_days

SLICES, WAREHOUSE = dg.AssetKey("daily_slices"), dg.AssetKey("warehouse")
MONTHS = dg.AssetKey("built_months")
_STORED = {table.name for table in STORED_TABLES}
# Dagster skips the steps after an asset that gives no output, and logs a materialisation for one
# that does. This key, which it uses for observed assets, gives the output without the event.
_NO_MATERIALISATION = {"__source_asset_observation__": True}
_SPEND = """
    select currency, sum(cost) as spend, coalesce(sum(cost) filter (is_waste), 0) as waste
    from ledger where category <> 'non_gpu' and cost is not null group by all order by all
"""
_COVERAGE = "select round(100 * sum(sampled_gpu_hours) / sum(gpu_hours), 1) from daily_coverage"


def slices_asset(first_day: date) -> dg.AssetsDefinition:
    # It runs the planning models itself, so it depends only on the stored tables that they read.
    planning = needed_for(["core_run_edges", "core_sampled_gpus"])
    tables = {SAMPLES.name}.union(*(model.reads & _STORED for model in planning))

    @dg.asset(
        key=SLICES,
        deps=[record_key(name) for name in sorted(tables)],
        group_name="slices",
        kinds={"numpy"},
        partitions_def=dg.DailyPartitionsDefinition(start_date=str(first_day), end_offset=1),
        backfill_policy=dg.BackfillPolicy.single_run(),
        pool=WRITER_POOL,
    )
    def daily_slices(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> dg.MaterializeResult[None]:
        """A UTC day's samples as a few slices per GPU-hour. A build also slices missing days."""
        has_days = context.has_partition_key or context.has_partition_key_range
        days = set(map(date.fromisoformat, context.partition_keys if has_days else ()))
        with plain_failures():
            sliced = slice_days(gpuledger_home, days, LoggedProgress())
        return dg.MaterializeResult(metadata={"days_sliced": sliced})

    return daily_slices


def month_partitions(first_day: date) -> dg.MonthlyPartitionsDefinition:
    return dg.MonthlyPartitionsDefinition(f"{first_day:%Y-%m}", fmt="%Y-%m", end_offset=1)


def months_asset(first_day: date) -> dg.AssetsDefinition:
    @dg.asset(
        key=MONTHS,
        deps=[record_key(name) for name in sorted(_STORED)],
        group_name="months",
        kinds={"duckdb"},
        partitions_def=month_partitions(first_day),
        backfill_policy=dg.BackfillPolicy.single_run(),
        pool=WRITER_POOL,
    )
    def built_months(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> dg.MaterializeResult[None]:
        """A month of use, classified and priced. A build adds missing months, and publishes."""
        has_months = context.has_partition_key or context.has_partition_key_range
        with plain_failures():
            result = build_months(
                gpuledger_home, context.partition_keys if has_months else (), LoggedProgress()
            )
        built: dict[str, Any] = {
            "months_built": list(result.months_built),
            "days_sliced": result.days_sliced,
        }
        return dg.MaterializeResult(metadata=built if result.months_built else _NO_MATERIALISATION)

    return built_months


def model_assets() -> dg.AssetsDefinition:
    """One step, since the models live in memory until they are checked and published."""
    models = needed_for(all_models())
    checks = published_checks(Settings(), date.min)
    published = dg.AssetSpec(
        WAREHOUSE,
        deps=[view.name for view in MARTS],
        group_name="published",
        description="warehouse.duckdb. If a blocking check fails, the last good one stays",
        kinds={"duckdb"},
    )

    specs = [*map(_spec, models), *starmap(_deprecated_spec, DEPRECATED_MODELS.items()), published]

    @dg.multi_asset(
        specs=specs,
        check_specs=[
            dg.AssetCheckSpec(
                check.name,
                asset=_asset_of(check),
                description=check.promise,
                blocking=check.is_blocking,
            )
            for check in checks
        ],
        can_subset=True,
        pool=WRITER_POOL,
    )
    def build(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        with plain_failures():
            verdict = build_and_check(gpuledger_home, LoggedProgress())
        if verdict.was_built or not verdict.blocking:
            for spec in specs:
                if spec.key in context.selected_asset_keys:
                    metadata = _metadata(spec.key, verdict, gpuledger_home)
                    yield dg.MaterializeResult(asset_key=spec.key, metadata=metadata)
        if not (verdict.was_built or verdict.blocking):
            context.log.info("The warehouse is up to date, so nothing was built.")
        for outcome in verdict.outcomes:
            key = dg.AssetCheckKey(_asset_of(outcome.check), outcome.check.name)
            if key in context.selected_asset_check_keys:
                yield _result(outcome)
        if verdict.blocking:
            failed = "\n".join(each.describe() for each in verdict.outcomes if each.blocks)
            raise dg.Failure(
                failed + "\nThe warehouse was left as it was." * (not verdict.was_built)
            )

    return build


def _metadata(key: dg.AssetKey, verdict: Verdict, home: Home) -> dict[str, Any]:
    if not verdict.was_built:
        return _NO_MATERIALISATION
    if key == WAREHOUSE:
        return _headline_figures(home)
    rows = verdict.rows_by_model.get(key.to_user_string())
    return {} if rows is None else {"dagster/row_count": rows}


def _deprecated_spec(name: str, successor: str | None) -> dg.AssetSpec:
    return dg.AssetSpec(
        name,
        deps=[successor] if successor in all_models() else [],
        group_name="deprecated",
        description=f"{f'Renamed to {successor}' if successor else 'Removed'}. It runs the build",
    )


def _spec(model: Model) -> dg.AssetSpec:
    deps = [dg.AssetKey(name) for name in sorted(model.reads & all_models().keys())]
    deps += [record_key(name) for name in sorted(model.reads & _STORED - all_models().keys())]
    deps += [SLICES] * ("slices" in model.reads) + [MONTHS] * (model.name in month_results())
    view = next((view for view in MARTS if view.name == model.name), None)
    metadata: dict[str, Any] = {}
    if model.sql:
        metadata["sql"] = dg.MetadataValue.md(f"```sql\n{model.sql}\n```")
    if view:
        metadata["dagster/column_schema"] = dg.TableSchema(
            [dg.TableColumn(each.name, each.sql_type, each.description) for each in view.columns]
        )
    return dg.AssetSpec(
        model.name,
        deps=deps,
        group_name=model.layer,
        description=view.description if view else _opening_comment(model),
        kinds={"sql" if model.sql else "python"},
        metadata=metadata,
    )


def _opening_comment(model: Model) -> str:
    comment = re.match(r"(--.*\n)+", model.sql or "")
    if comment is None:
        return model.name.replace("_", " ").capitalize()
    return " ".join(comment[0].replace("--", "").split()).removeprefix("Grain: ")


def _asset_of(check: Check) -> dg.AssetKey:
    """`samples` is a view of the warehouse that no model builds."""
    return dg.AssetKey(check.view) if check.view in all_models() else WAREHOUSE


def _result(outcome: Outcome) -> dg.AssetCheckResult:
    is_blocking = outcome.check.is_blocking
    return dg.AssetCheckResult(
        asset_key=_asset_of(outcome.check),
        check_name=outcome.check.name,
        passed=not outcome.problems,
        severity=dg.AssetCheckSeverity.ERROR if is_blocking else dg.AssetCheckSeverity.WARN,
        description=outcome.describe() if outcome.problems else None,
    )


def _headline_figures(home: Home) -> dict[str, Any]:
    with open_warehouse(home) as warehouse:
        return {
            "path": dg.MetadataValue.path(home.warehouse),
            "ledger_rows": fetch_value(warehouse, "select count(*) from ledger"),
            "sampled_pct": fetch_value(warehouse, _COVERAGE),
            # Dagster plots only floats. These are for its charts, never for the books.
            **{
                f"gpu_{name} {row['currency'] or ''}".strip(): round(float(row[name]), 2)
                for row in fetch_rows(warehouse, _SPEND)
                for name in ("spend", "waste")
            },
        }
