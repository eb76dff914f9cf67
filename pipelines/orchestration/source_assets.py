"""The sources, and the raw store that they fill. Its assets keep their released name, `record`."""

from collections.abc import Collection, Iterator

import dagster as dg

from gpuledger.models.database import connect, fetch_value
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.base import Source
from gpuledger.models.settings.sources import SOURCE_TYPES
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.ingest.collect import collect, sources_of
from gpuledger.pipelines.orchestration.common import (
    LoggedProgress,
    plain_failures,
    retry_if_any_left,
)
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store

_TYPE_NAMES = {kind: name for name, kind in SOURCE_TYPES.items()}


def keeps_no_history(source: Source) -> bool:
    """Kubernetes and Google drop what is deleted at once, and EC2 within the hour."""
    return _TYPE_NAMES[type(source)] in ("kubernetes", "aws_inventory", "gcp_inventory")


def source_key(name: str) -> dg.AssetKey:
    return dg.AssetKey(["source", name])


def record_key(table_name: str) -> dg.AssetKey:
    return dg.AssetKey(["record", table_name])


def source_asset(name: str, source: Source) -> dg.AssetsDefinition:
    """A failed pull fails a check, not the step, so that the other sources still get built."""

    @dg.multi_asset(
        # A step's name cannot hold a hyphen, and `a-b` must stay apart from `a_b`.
        name="collect_" + name.replace("_", "__").replace("-", "_0"),
        specs=[
            dg.AssetSpec(
                source_key(name),
                group_name="sources",
                description=f"What is new in [sources.{name}], of type {_TYPE_NAMES[type(source)]}",
            )
        ],
        check_specs=[dg.AssetCheckSpec("collected", asset=source_key(name))],
    )
    def pull(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> Iterator[dg.MaterializeResult[None]]:
        with plain_failures():
            current = sources_of(gpuledger_home).get(name)
        if current is None:
            check = dg.AssetCheckResult(
                passed=False, description="It is no longer in the settings."
            )
            yield dg.MaterializeResult(check_results=[check])
            return
        outcome = collect(gpuledger_home, name, current, LoggedProgress())
        if isinstance(outcome.error, TransientError):
            retry_if_any_left(context, str(outcome.error))
        if outcome.error:
            context.log.error(f"{name}: {outcome.error}")
        check = dg.AssetCheckResult(
            passed=not outcome.error, description=str(outcome.error or outcome.describe())
        )
        yield dg.MaterializeResult(
            metadata={
                "new_files": outcome.loaded.files_by_label.total(),
                "new_rows": outcome.loaded.rows_by_label.total(),
                "rows_skipped": outcome.loaded.rows_skipped,
            },
            check_results=[check],
        )

    return pull


def record_assets(source_names: Collection[str]) -> dg.AssetsDefinition:
    # Files are recognised by their content, so any source may fill any table.
    everything = dg.AssetKey("record")
    specs = [
        dg.AssetSpec(
            everything,
            deps=map(source_key, source_names),
            group_name="record",
            description="The raw store: all that was collected or ingested, as immutable Parquet",
        ),
        *(
            dg.AssetSpec(
                record_key(table.name),
                deps=[everything],
                group_name="record",
                description=table.description,
                kinds={"parquet"},
            )
            for table in STORED_TABLES
        ),
    ]

    @dg.multi_asset(specs=specs, can_subset=True)
    def record(
        context: dg.AssetExecutionContext, gpuledger_home: dg.ResourceParam[Home]
    ) -> Iterator[dg.MaterializeResult[None]]:
        with plain_failures():
            if everything in context.selected_asset_keys:
                _collect_new_sources(context, gpuledger_home, source_names)
                yield dg.MaterializeResult(
                    asset_key=everything, metadata={"files": len(Store(gpuledger_home).live)}
                )
            store = Store(gpuledger_home)
        with connect() as connection:
            for table in STORED_TABLES:
                if (key := record_key(table.name)) in context.selected_asset_keys:
                    rows = fetch_value(connection, f"select count(*) from ({store.select(table)})")
                    yield dg.MaterializeResult(asset_key=key, metadata={"dagster/row_count": rows})

    return record


def _collect_new_sources(
    context: dg.AssetExecutionContext, home: Home, with_assets: Collection[str]
) -> None:
    """A source that was added since the definitions were loaded has no asset yet."""
    for name, source in sources_of(home).items():
        if name not in with_assets and (
            error := collect(home, name, source, LoggedProgress()).error
        ):
            context.log.error(f"{name}: {error}")
    if not home.index_file.exists():
        raise GpuledgerError(
            f"Nothing has been loaded into {home.folder}. Add a source to its gpuledger.toml, or "
            "name another home in GPULEDGER_HOME."
        )
