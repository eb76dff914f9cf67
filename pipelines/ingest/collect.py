"""Pulls from the sources in the settings. One that fails does not stop the others."""

import hashlib
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime

from filelock import FileLock

from gpuledger.collectors.collector import Batch, Pull
from gpuledger.collectors.node.log_patterns import Pattern
from gpuledger.collectors.parsing.reader import ReadOptions
from gpuledger.collectors.registry import COLLECTORS
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.settings.base import Source
from gpuledger.models.settings.sources import FileSource, with_home_spool
from gpuledger.pipelines.ingest.load import files_under, store_batch
from gpuledger.pipelines.ingest.transaction import IngestResult
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store


@dataclass
class Outcome:
    name: str
    loaded: IngestResult = field(default_factory=IngestResult)
    """What was stored, even if an error followed."""
    error: Exception | None = None

    def describe(self) -> str:
        lines = self.loaded.describe().splitlines() + ["Failed"] * bool(self.error)
        return "\n".join(f"{self.name}: {line}" for line in lines or ["Nothing new"])


def sources_of(home: Home) -> Mapping[str, Source]:
    return with_home_spool(load_settings(home.settings_file).sources, home.folder)


def collect_all(home: Home, only: str | None, progress: Progress) -> Iterator[Outcome]:
    sources = sources_of(home)
    if not sources:
        raise GpuledgerError(
            f"{home.settings_file} names no source. Add a [sources.NAME] table; "
            "`gpuledger init` writes examples."
        )
    if only is not None and only not in sources:
        raise GpuledgerError(f"There is no source `{only}`. The sources are: {', '.join(sources)}.")
    for name in [only] if only else sources:
        yield collect(home, name, sources[name], progress)


def collect(
    home: Home, name: str, source: Source, progress: Progress, now: datetime | None = None
) -> Outcome:
    """The home's lock is held only while a batch is stored, so a slow source blocks no build."""
    outcome = Outcome(name)
    folder = home.cache / "sources" / name
    folder.mkdir(parents=True, exist_ok=True)
    now = now or datetime.now(UTC).replace(tzinfo=None)
    with FileLock(folder.with_suffix(".lock")):
        digest = hashlib.sha256(source.model_dump_json().encode()).hexdigest()[:20]
        state = Store(home).collected.get(name, {})
        if state.get("settings") != digest:
            state = {"settings": digest, "cursor": None, "collected_at": None}
        own = load_settings(home.settings_file).log_patterns
        patterns = [Pattern(each.kind, each.regex) for each in own]
        pull = Pull(
            name, state["cursor"], folder, home.folder, now, progress.note, progress.warn, patterns
        )
        try:
            batches = _batches(home, source, pull)
            batch = next(batches, None)
            while batch:
                reached = state if batch.cursor is None else {**state, "cursor": batch.cursor}
                try:
                    outcome.loaded.add(store_batch(home, batch, progress, {name: reached}))
                except GpuledgerError as refusal:
                    batch = batches.throw(refusal)
                else:
                    state, batch = reached, next(batches, None)
            store_batch(home, Batch(), progress, {name: {**state, "collected_at": now.isoformat()}})
        except (GpuledgerError, OSError) as error:
            outcome.error = error
        except Exception as error:  # its text may quote a secret
            outcome.error = GpuledgerError(f"it failed unexpectedly, with {type(error).__name__}.")
            outcome.error.__cause__ = error
    return outcome


def _batches(home: Home, source: Source, pull: Pull) -> Generator[Batch, None, None]:
    if isinstance(source, FileSource):
        options = ReadOptions(
            **source.model_dump(include={each.name for each in fields(ReadOptions)})
        )
        yield Batch(files_under(home, [pull.path(source.path)]), options=options)
    else:
        (collector,) = (each for each in COLLECTORS if each.settings_type is type(source))
        yield from collector.pull(source, pull)
