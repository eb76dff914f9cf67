"""Keeps the stored samples as one file a day, merging new readings into it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import polars as pl
import pyarrow
import pyarrow.parquet

from gpuledger.models.database import Connection, Row, column_names
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES
from gpuledger.pipelines.ingest.day_files import DayFile, write_day
from gpuledger.pipelines.ingest.external_sort import (
    SCHEMA,
    Chunk,
    by_day,
    cut_into_chunks,
    in_groups_of_hosts,
    with_all_columns,
)
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.store import Store

_BATCH_ROWS = 1 << 18
_BYTES_PER_READING = 2000
# Fewer readings are likely to be one log of many for their day.
_FEWEST_ROWS_OF_A_DAY = 1 << 16
_TEXT = [name for name, dtype in SCHEMA.items() if dtype == pl.Categorical]

Spilled = Chunk | DayFile


@dataclass(frozen=True)
class Spiller:
    """Puts readings on disk until they are merged. It can be sent to another process."""

    folder: Path
    group_rows: int
    shared_days: frozenset[str]
    """Days that are known to have other readings."""

    def spill(self, batches: Iterable[pl.DataFrame]) -> list[Spilled]:
        """A day that comes host by host is written as it will be stored, which saves a pass."""
        spilled: list[Spilled] = []
        begun = set(self.shared_days)
        for day, parts in groupby(chain.from_iterable(map(by_day, batches)), itemgetter(0)):
            groups = _in_whole_hosts(map(itemgetter(1), parts), self.group_rows)
            first = next(groups)
            is_likely_whole = day not in begun and len(first) >= _FEWEST_ROWS_OF_A_DAY
            begun.add(day)
            if is_likely_whole:
                in_turn = self._in_turn(day, chain([first], groups), spilled)
                spilled.append(write_day(day, in_turn, self.folder))
            else:
                for group in chain([first], groups):
                    spilled += cut_into_chunks(day, group, self.folder)
        return spilled

    def _in_turn(
        self, day: str, groups: Iterable[pl.DataFrame], others: list[Spilled]
    ) -> Iterator[pl.DataFrame]:
        """The groups whose hosts follow all earlier ones. The rest become chunks in `others`."""
        last_host = ""
        for group in groups:
            hosts = group["host"].rle().struct["value"].unique().to_list()
            if min(hosts) > last_host:
                last_host = max(hosts)
                yield with_all_columns(group, {})
            else:
                others += cut_into_chunks(day, group, self.folder)


def _in_whole_hosts(batches: Iterable[pl.DataFrame], group_rows: int) -> Iterator[pl.DataFrame]:
    """Groups of about `group_rows`, cut where the host changes, if it does."""
    held: list[pl.DataFrame] = []
    for batch in batches:
        if sum(map(len, held)) >= group_rows:
            group = pl.concat(held)
            cut = len(group) - group["host"].rle().struct["len"][-1] or len(group)
            yield group[:cut]
            held = [group[cut:]]
        held.append(batch)
    yield pl.concat(held)


class SampleDays:
    def __init__(
        self, store: Store, connection: Connection, scratch: Path, memory_limit_mb: int
    ) -> None:
        self._store, self._connection = store, connection
        self._group_rows = memory_limit_mb * 1_000_000 // _BYTES_PER_READING
        self._folder = scratch / "samples"
        self._folder.mkdir()
        self._spilled: defaultdict[str, list[Spilled]] = defaultdict(list)

    def spiller(self) -> Spiller:
        stored_days = (file.partition for file in self._store.files(SAMPLES))
        return Spiller(self._folder, self._group_rows, frozenset([*stored_days, *self._spilled]))

    def add(self, spilled: Iterable[Spilled]) -> None:
        for each in spilled:
            self._spilled[each.day].append(each)

    def add_query(self, query: str, source: Row) -> None:
        """Takes all of the rows, or none if they end in an error."""
        labels = {name: pl.lit(source[name], pl.Categorical) for name in ("source_id", "format")}

        def labelled(batch: pyarrow.RecordBatch) -> pl.DataFrame:
            samples = pl.DataFrame(batch)
            if samples["host"].fill_null("").eq("").any():
                raise GpuledgerError(f"{source['path']}: a reading has no host. Correct it.")
            return samples.with_columns(**labels)

        typed = (
            f"select {SAMPLES.select_list(column_names(self._connection, query))} from ({query})"
        )
        batches = self._connection.sql(typed).to_arrow_reader(_BATCH_ROWS)
        self.add(self.spiller().spill(map(labelled, batches)))

    def merge(self, withdrawn_sources: Collection[str], progress: Progress) -> None:
        affected = self._store.files_from(self._connection, SAMPLES, withdrawn_sources)
        days = {*self._spilled, *(file.partition for file in affected)}
        for day in progress.track(sorted(days), len(days), "Sorting samples"):
            merged = self._merged(day, withdrawn_sources)
            for table in (SAMPLES, SAMPLE_SERIES):
                for file in self._store.files(table, day):
                    self._store.remove(file)
            if merged:
                self._store.add(self._store.stage(SAMPLES, day, merged.path))
                self._store.add(self._store.stage(SAMPLE_SERIES, day, merged.series_path))

    def _merged(self, day: str, withdrawn_sources: Collection[str]) -> DayFile | None:
        """None if the day is left with no reading."""
        new = self._spilled.pop(day, [])
        stored = [self._store.path(file) for file in self._store.files(SAMPLES, day)]
        if not stored and len(new) == 1 and isinstance(new[0], DayFile):
            return new[0]
        chunks = [each for each in new if isinstance(each, Chunk)]
        is_withdrawn = pl.col("source_id").is_in(list(withdrawn_sources))
        batches = chain(
            *(_batches_of(each.path) for each in new if isinstance(each, DayFile)),
            (batch.filter(~is_withdrawn) for path in stored for batch in _batches_of(path)),
        )
        for _, samples in chain.from_iterable(map(by_day, batches)):
            chunks += cut_into_chunks(day, samples, self._folder)
        if not chunks:
            return None
        merged = write_day(day, in_groups_of_hosts(chunks, self._group_rows), self._folder)
        for path in {each.path for each in (*new, *chunks)}:
            path.unlink()
        return merged


def _batches_of(path: Path) -> Iterator[pl.DataFrame]:
    try:
        with pyarrow.parquet.ParquetFile(path, read_dictionary=_TEXT) as stored:
            yield from map(pl.DataFrame, stored.iter_batches(_BATCH_ROWS))
    except (pyarrow.ArrowException, OSError):
        raise GpuledgerError(f"{path} is missing or damaged. Restore it from a backup.") from None
