"""Loads files or pulled rows into the raw store. Either all are stored, or nothing changes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

from gpuledger.collectors.collector import Batch
from gpuledger.collectors.parsing.files import InputFile, find_files
from gpuledger.collectors.parsing.reader import LoadMode, ReadOptions
from gpuledger.collectors.runs.progress_rows import patterns_as_text
from gpuledger.models.database import (
    Connection,
    Row,
    connect,
)
from gpuledger.models.engine.runner import define_macros
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.stored.sources import SOURCES
from gpuledger.pipelines.ingest.files import FileIngest
from gpuledger.pipelines.ingest.rows import take_rows
from gpuledger.pipelines.ingest.transaction import Changes, IngestResult
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.migrations import open_store
from gpuledger.reports.formats import listed

_MB_PER_SQL_THREAD = 200


def ingest(
    home: Home,
    paths: Sequence[Path],
    options: ReadOptions,
    mode: LoadMode,
    progress: Progress,
) -> IngestResult:
    batch = Batch(files_under(home, paths), options=options, mode=mode)
    if not batch.files:
        raise GpuledgerError(f"Found nothing to read: {listed([*map(str, paths)])} holds no files.")
    return store_batch(home, batch, progress)


def files_under(home: Home, paths: Sequence[Path]) -> list[InputFile]:
    # Skip homes, whose own Parquet files would be mistaken for plain samples.
    return find_files(paths, lambda folder: folder == home.folder or _is_a_home(folder))


def store_batch(
    home: Home, batch: Batch, progress: Progress, collected: dict[str, Row] | None = None
) -> IngestResult:
    """`collected` is the state of the source that the batch came from, under its name."""
    settings = load_settings(home.settings_file)
    # A source that keeps no history loses data while it waits for a build.
    beside_builds = not (batch.files or (batch.rows and SAMPLES in batch.rows.tables))
    is_real = bool(batch.rows) or any(
        not file.path.is_relative_to(home.demo_exports) for file in batch.files
    )
    with changing(home, progress, beside_builds, is_real, mends=bool(batch.files)) as changes:
        replaces_demo = is_real and changes.store.is_simulated
        changes.store.is_simulated &= not is_real
        options = replace(batch.options, log_patterns=patterns_as_text(settings.log_patterns))
        files = FileIngest(changes, replace(batch, options=options), settings.mappings, progress)
        files.read_all(may_find_nothing=collected is not None, scheduler=settings.build.scheduler)
        if batch.rows:
            take_rows(changes, batch.rows, f"source {', '.join(collected or ())}", progress)
        if replaces_demo and not changes.result.files_by_label:
            return changes.result
        changes.settle(batch.mode, progress)
        changes.commit(collected or {})
        if replaces_demo:
            home.demo_settings_file.unlink(missing_ok=True)
            progress.note("Your files took the place of the demo's simulated data in this home.")
    return changes.result


@contextmanager
def changing(
    home: Home,
    progress: Progress,
    beside_builds: bool = False,
    clears_demo: bool = False,
    mends: bool = True,
) -> Iterator[Changes]:
    """Holds the home's locks. With `mends`, the changes start by dropping damaged files."""
    memory_limit_mb = load_settings(home.settings_file).build.memory_limit_mb
    with home.loading(progress, beside_builds) as scratch, connect(scratch / "spill") as connection:
        _limit_memory(connection, memory_limit_mb)
        define_macros(connection)
        store = open_store(home, scratch)
        if clears_demo and store.is_simulated:
            store.clear()
        try:
            yield Changes(store, connection, scratch, memory_limit_mb, mends)
        except (GpuledgerError, duckdb.IOException, duckdb.InvalidInputException) as error:
            raise GpuledgerError(f"{error}\nNothing was changed.") from None
        except duckdb.OutOfMemoryException:
            raise GpuledgerError(
                f"These files need more than {memory_limit_mb:,} MB of memory. Raise "
                "`memory_limit_mb` under [build], or load fewer at once.\nNothing was changed."
            ) from None


def _limit_memory(connection: Connection, limit_mb: int) -> None:
    """DuckDB spills to disk past its share. The rest is for the libraries and for sorting."""
    share_mb = limit_mb * 2 // 5
    threads = f"least(current_setting('threads'), {max(1, share_mb // _MB_PER_SQL_THREAD)})"
    connection.execute(f"set memory_limit = '{share_mb}MB'; set threads = {threads}")


def _is_a_home(folder: Path) -> bool:
    home = Home(folder)
    signs = home.data / SOURCES.name, home.lock_file
    return home.index_file.exists() and any(sign.exists() for sign in signs)
