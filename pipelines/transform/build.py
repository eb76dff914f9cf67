"""Brings the warehouse up to date with the raw store and the settings."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import duckdb
import polars as pl

from gpuledger.models.algorithms.slicing import SLICE_SCHEMA
from gpuledger.models.database import Connection, connect, fetch_value, read_parquet
from gpuledger.models.engine import runner
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.quality import gate
from gpuledger.pipelines.quality.check import Verdict
from gpuledger.pipelines.quality.suites import built_in_checks
from gpuledger.pipelines.quality.validation import check_published
from gpuledger.pipelines.storage.fingerprint import fingerprint_of
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse, publish, published_fingerprint
from gpuledger.pipelines.transform.day_batches import DayBatches
from gpuledger.pipelines.transform.retention import days_to_prune, prune_samples
from gpuledger.pipelines.transform.slice_cache import update_slices

# DuckDB's other optimizers cost more in planning than they save here. Joins run in the order
# written, so a wrong row estimate cannot turn one into a cross product.
_OPTIMIZERS = [
    *("expression_rewriter", "filter_pushdown", "join_filter_pushdown", "cte_inlining"),
    *("unused_columns", "column_lifetime", "empty_result_pullup", "deliminator"),
    "build_side_probe_side",
]
# Below this, threads and batches cost more than they save.
SMALL_HOME_BYTES = 1_000_000
_LIBRARIES_MB = 250
# DuckDB uses more memory than it counts against its limit.
_DUCKDB_SHARE_OF_THE_REST = 0.65
_MB_PER_THREAD = 180


@dataclass(frozen=True)
class BuildResult:
    was_up_to_date: bool
    days_sliced: int


def build(
    home: Home,
    progress: Progress,
    full: bool = False,
    scheduler: str | None = None,
    strict: bool = False,
) -> BuildResult:
    """A failed check that the user made blocking is an error if `strict`, and else a warning."""
    if not home.data.exists():
        raise GpuledgerError(
            f"Nothing has been loaded into {home.folder}. Run `gpuledger analyze FOLDER`, or name "
            "another home with --home."
        )
    with home.writing(progress) as scratch, _workspace(scratch) as connection:
        settings = load_settings(home.settings_file)
        if scheduler:
            on_cluster = settings.build.model_copy(update={"scheduler": scheduler})
            settings = settings.model_copy(update={"build": on_cluster})
        store = Store(home)
        fingerprint = fingerprint_of(home, store, settings)
        is_due = full or days_to_prune(store, settings)
        if not is_due and fingerprint == published_fingerprint(home):
            store.sweep()
            if settings.quality.blocking:
                with open_warehouse(home) as warehouse:
                    gate.apply_user_checks(warehouse, settings, progress, strict)
            return BuildResult(was_up_to_date=True, days_sliced=0)
        if full:
            for results in ("slices", "batches"):
                shutil.rmtree(home.cache / results, ignore_errors=True)
        try:
            days_sliced = make_ledger(connection, home, store, settings, scratch, progress)
        except (
            duckdb.IOException,
            duckdb.InvalidInputException,
            pl.exceptions.ComputeError,
        ) as error:
            raise GpuledgerError(
                f"Cannot read the stored data: {str(error).splitlines()[0]}\nThe warehouse was "
                f"left as it was. Try `gpuledger build --full`, then restore {home.data} from a "
                "backup."
            ) from None
        with progress.working("Checking and publishing"):
            gate.require(connection, built_in_checks())
            for subject, message in connection.execute(
                "select subject, message from notices where is_warning"
            ).fetchall():
                progress.warn(f"{subject}: {message}")
            gate.apply_user_checks(connection, settings, progress, strict)
            if prune_samples(connection, store, settings, scratch, progress):
                fingerprint = fingerprint_of(home, store, settings)
            publish(connection, home, store, fingerprint, scratch)
        store.sweep()
    return BuildResult(was_up_to_date=False, days_sliced=days_sliced)


def build_and_check(home: Home, progress: Progress, with_docs: bool = False) -> Verdict:
    """Builds strictly, then runs every check. If one blocks, the last warehouse stays in place."""
    try:
        result = build(home, progress, strict=True)
    except gate.BlockedError as error:
        return Verdict(error.outcomes)
    return replace(check_published(home, with_docs), was_built=not result.was_up_to_date)


def slice_days(home: Home, days: Collection[date], progress: Progress) -> int:
    """Slices these days ahead of a build, and returns how many needed it."""
    with home.writing(progress) as scratch, _workspace(scratch) as connection:
        settings, store = load_settings(home.settings_file), Store(home)
        _plan(connection, store, settings)
        return update_slices(connection, home, store, settings, scratch, progress, days)[1]


@contextmanager
def _workspace(scratch: Path) -> Iterator[Connection]:
    try:
        with connect(scratch / "spill") as connection:
            yield connection
    except duckdb.OutOfMemoryException as error:
        raise GpuledgerError(
            "The build needs more memory than it may use. The warehouse was left as it was. Raise "
            "memory_limit_mb under [build] in gpuledger.toml."
        ) from error


def _tune(connection: Connection, store: Store, settings: Settings) -> None:
    connection.execute(
        "set disabled_optimizers = ?",
        [
            fetch_value(
                connection,
                "select string_agg(name, ',') from duckdb_optimizers() where name not in ?",
                [_OPTIMIZERS],
            )
        ],
    )
    memory_mb = round((settings.build.memory_limit_mb - _LIBRARIES_MB) * _DUCKDB_SHARE_OF_THE_REST)
    most_threads = 1 if _is_small(store) else max(1, memory_mb // _MB_PER_THREAD)
    threads = min(most_threads, fetch_value(connection, "select current_setting('threads')"))
    connection.execute(
        f"set memory_limit = '{memory_mb}MB'; set threads = {threads};"
        "set enable_external_file_cache = false;"
        # With a wrong row estimate, a nested-loop ASOF join would take quadratic time.
        "set asof_loop_join_threshold = 0"
    )


def _is_small(store: Store) -> bool:
    return sum(store.path(file).stat().st_size for file in store.live) < SMALL_HOME_BYTES


def _plan(connection: Connection, store: Store, settings: Settings) -> None:
    _tune(connection, store, settings)
    if _is_small(store):
        connection.begin()  # quicker, but dropped tables are only freed at the commit
    for table in STORED_TABLES:
        if table is not SAMPLES:
            connection.execute(f"create view {table.name} as {store.select(table)}")
    runner.plan(connection, settings)


def make_ledger(
    connection: Connection,
    home: Home,
    store: Store,
    settings: Settings,
    scratch: Path,
    progress: Progress,
) -> int:
    """Creates the marts in `connection`, and returns how many days had to be sliced."""
    with progress.working("Matching hosts, runs and bill lines"):
        _plan(connection, store, settings)
    slice_files, days_sliced = update_slices(connection, home, store, settings, scratch, progress)
    if slice_files:
        connection.execute(f"create view slices as from {read_parquet(slice_files)}")
    else:
        connection.register("no_slices", SLICE_SCHEMA.to_frame())
        connection.execute("create table slices as from no_slices")
    with progress.working("Classifying and pricing"):
        if _is_small(store):
            runner.complete(connection)
            connection.commit()
        else:
            batches = DayBatches(connection, slice_files, home.cache / "batches", scratch)
            runner.complete(connection, batches.run)
            batches.sweep()
    return days_sliced
