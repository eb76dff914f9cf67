"""Brings the warehouse up to date: the facts, each changed month, the totals, then publishing."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import duckdb
import polars as pl

from gpuledger.models.database import Connection, Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings, load_settings
from gpuledger.pipelines.executors import cluster, threads
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.quality import gate
from gpuledger.pipelines.quality.check import Verdict
from gpuledger.pipelines.quality.validation import check_published
from gpuledger.pipelines.storage.fingerprint import code_digest, fingerprint_of
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.migrations import open_store
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import (
    Draft,
    open_warehouse,
    published_fingerprint,
    warehouse_fault,
)
from gpuledger.pipelines.transform.cache import Cache
from gpuledger.pipelines.transform.facts import find_months, with_inputs
from gpuledger.pipelines.transform.months import (
    Built,
    Month,
    build_month,
    build_sent_month,
    planned,
    read_manifest,
    slicing_threads,
)
from gpuledger.pipelines.transform.retention import days_to_prune, prune_samples
from gpuledger.pipelines.transform.slices import Slicer
from gpuledger.pipelines.transform.totals import assemble
from gpuledger.pipelines.transform.workspace import Budget, lending_memory, workspace

# What a month needs of the memory limit to run beside others without spilling.
_MB_PER_MONTH, _ROWS_PER_MB = 250, 1000
_STORED_BYTES_PER_ROW = 30
_MB_OF_FACTS_KEPT = 96


class _UnreadableError(GpuledgerError):
    """A file that the build read is damaged. It may be one of the cache's."""


@dataclass(frozen=True)
class BuildResult:
    was_up_to_date: bool
    days_sliced: int = 0
    months_built: tuple[str, ...] = ()
    """The months of use that the cache did not have."""


@dataclass(frozen=True)
class _Run:
    """What the steps of one build share."""

    connection: Connection
    months: Sequence[Month]
    settings: Settings
    cache: Cache
    scratch: Path
    progress: Progress


def build(
    home: Home,
    progress: Progress,
    full: bool = False,
    scheduler: str | None = None,
    strict: bool = False,
) -> BuildResult:
    """A failed check that the user made blocking is an error if `strict`, and else a warning."""
    _require_data(home)
    try:
        return _build(home, progress, full, scheduler, strict)
    except _UnreadableError as error:
        if full:
            raise
        progress.warn(f"{str(error).splitlines()[0]}\nBuilding again without the cache.")
        return _build(home, progress, True, scheduler, strict)


def _build(
    home: Home, progress: Progress, full: bool, scheduler: str | None, strict: bool
) -> BuildResult:
    with home.writing(progress) as scratch:
        settings = load_settings(home.settings_file)
        if scheduler:
            on_cluster = settings.build.model_copy(update={"scheduler": scheduler})
            settings = settings.model_copy(update={"build": on_cluster})
        store = open_store(home, scratch)
        if damaged := store.damaged_files():
            raise GpuledgerError(store.describe_damage(damaged))
        if fault := warehouse_fault(home):
            progress.warn(f"{fault.splitlines()[0]}\nIt is built again.")
        is_due = full or fault or days_to_prune(store, settings)
        if not is_due and fingerprint_of(home, store, settings) == published_fingerprint(home):
            store.sweep()
            if settings.quality.blocking:
                with open_warehouse(home) as warehouse:
                    gate.apply_user_checks(warehouse, settings, progress, strict)
            return BuildResult(was_up_to_date=True)
        # 0.1.0 kept its cache in the first two.
        for folder in (home.cache / "slices", home.cache / "batches", *[home.results] * full):
            shutil.rmtree(folder, ignore_errors=True)
        with _started(home, store, settings, scratch, progress) as run:
            result = _build_months(run, run.months)
            manifests = [_manifest_of(month, run.cache) for month in run.months]
            with progress.working("Checking and publishing"):
                draft = Draft(run.connection, home, scratch, None if full else code_digest())
                assemble(run.connection, draft, manifests, run.cache)
                for subject, message in run.connection.execute(
                    "select subject, message from notices where is_warning"
                ).fetchall():
                    progress.warn(f"{subject}: {message}")
                gate.apply_user_checks(run.connection, settings, progress, strict)
                draft.finish_rows()
                prune_samples(run.connection, store, run.months, settings, scratch, progress)
                draft.publish(store, fingerprint_of(home, store, settings), code_digest())
            run.cache.sweep({name for each in manifests for name in each["files"]})
        store.sweep()
    return result


def build_and_check(home: Home, progress: Progress, with_docs: bool = False) -> Verdict:
    """Builds strictly, then runs every check. If one blocks, the last warehouse stays in place."""
    try:
        result = build(home, progress, strict=True)
    except gate.BlockedError as error:
        return Verdict(error.outcomes)
    return replace(check_published(home, with_docs), was_built=not result.was_up_to_date)


def build_months(home: Home, names: Collection[str], progress: Progress) -> BuildResult:
    """Builds these months into the cache, from where the next `build` publishes them."""
    with _ahead_of_a_build(home, progress) as run:
        return _build_months(run, [month for month in run.months if month.name in names])


def slice_days(home: Home, days: Collection[date], progress: Progress) -> int:
    """Slices these days ahead of a build, and returns how many needed it."""
    with _ahead_of_a_build(home, progress) as run:
        names = {f"{day:%Y-%m}" for day in days}
        months = [m for m in run.months if m.name in names and not read_manifest(m, run.cache)]
        budget, address = Budget.of(run.settings), run.settings.build.scheduler
        pool = partial(cluster, address, progress) if address else partial(slicing_threads, budget)
        sliced = 0
        for month in with_inputs(run.connection, months, run.scratch / "inputs"):
            own = [d for d in month.days if d.date in days and f"{d.date:%Y-%m}" == month.name]
            with planned(month, run.scratch, budget) as connection:
                sliced += Slicer(connection, run.settings, budget, pool).update(own, run.cache)[1]
        return sliced


def _require_data(home: Home) -> None:
    if not home.data.exists():
        raise GpuledgerError(
            f"Nothing has been loaded into {home.folder}. Run `gpuledger analyze FOLDER`, or name "
            "another home with --home."
        )


@contextmanager
def _ahead_of_a_build(home: Home, progress: Progress) -> Iterator[_Run]:
    with home.writing(progress) as scratch:
        settings, store = load_settings(home.settings_file), open_store(home, scratch)
        with _started(home, store, settings, scratch, progress) as run:
            yield run


@contextmanager
def _started(
    home: Home, store: Store, settings: Settings, scratch: Path, progress: Progress
) -> Iterator[_Run]:
    paths = [store.path(file) for file in store.live if file.table != "samples"]
    rows = sum(path.stat().st_size for path in paths if path.exists()) // _STORED_BYTES_PER_ROW
    try:
        with workspace(scratch / "spill", settings, Budget.of(settings), rows) as connection:
            with progress.working("Finding the months that changed"):
                months = find_months(connection, store, settings)
            yield _Run(connection, months, settings, Cache(home.results), scratch, progress)
    except (duckdb.IOException, duckdb.InvalidInputException, pl.exceptions.ComputeError) as error:
        raise _UnreadableError(
            f"Cannot read the stored data: {str(error).splitlines()[0]}\nThe warehouse was left as "
            f"it was. Restore {home.data} from a backup, or load your files into a new home."
        ) from None


def _build_months(run: _Run, wanted: Sequence[Month]) -> BuildResult:
    due = [month for month in wanted if not read_manifest(month, run.cache)]
    if not due:
        return BuildResult(was_up_to_date=False)
    for month in due:
        run.cache.path(month.manifest_name).unlink(missing_ok=True)  # it may be damaged
    due = with_inputs(run.connection, due, run.scratch / "inputs")
    built = _on_dask(run, due) if run.settings.build.scheduler else _here(run, due)
    days_sliced = 0
    with lending_memory(run.connection, Budget.of(run.settings), keep_mb=_MB_OF_FACTS_KEPT):
        for each in run.progress.track(built, len(due), "Building months"):
            days_sliced += each.days_sliced
            for name, content in each.files.items():
                with run.cache.writing(name) as draft:
                    draft.write_bytes(content)
    return BuildResult(False, days_sliced, tuple(month.name for month in due))


def _here(run: _Run, months: Sequence[Month]) -> Iterator[Built]:
    """As many months at once as there are cores and memory for."""
    budget = Budget.of(run.settings)
    needed_mb = _MB_PER_MONTH + max(month.size for month in months) // _ROWS_PER_MB
    at_once = max(1, min(len(months), budget.cores, budget.memory_mb // needed_mb))
    task = partial(build_month, cache=run.cache, scratch=run.scratch, budget=budget.share(at_once))
    with threads(at_once) as pool:
        yield from pool.map(task, months)


def _on_dask(run: _Run, months: Sequence[Month]) -> Iterator[Built]:
    with cluster(str(run.settings.build.scheduler), run.progress) as pool:
        are_few = len(months) < pool.workers()
        task = partial(build_sent_month, cache_folder=run.cache.folder, spreads_days=are_few)
        yield from pool.map(task, months)


def _manifest_of(month: Month, cache: Cache) -> Row:
    manifest = read_manifest(month, cache)
    if manifest is None:
        raise GpuledgerError(f"{cache.folder} was emptied during the build. Run it again.")
    results = (result["file"] for result in manifest["results"].values())
    return {**manifest, "files": [month.manifest_name, *manifest["slices"], *results]}
