"""Keeps the stored samples as one file a day, merging new readings into it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import polars as pl
import pyarrow
import pyarrow.parquet

from gpuledger.models.database import Connection, Row, column_names, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.samples import SAMPLE_SERIES, SAMPLES, SHARED_SAMPLES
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


@dataclass(frozen=True)
class Tally:
    """A run of one source's readings within a day."""

    day: str
    source_id: str
    readings: int
    first_at: datetime
    last_at: datetime


Spilled = Chunk | DayFile | Tally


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
        days = _tallied(chain.from_iterable(map(by_day, batches)), spilled)
        for day, parts in groupby(days, itemgetter(0)):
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


def _tallied(
    days: Iterable[tuple[str, pl.DataFrame]], tallies: list[Spilled]
) -> Iterator[tuple[str, pl.DataFrame]]:
    for day, samples in days:
        times, start = samples["ts"].to_numpy(), 0
        for readings, source_id in samples["source_id"].rle().struct.unnest().iter_rows():
            run, start = times[start : start + readings], start + readings
            tallies.append(Tally(day, source_id, readings, run.min().item(), run.max().item()))
        yield day, samples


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
        self._spilled: defaultdict[str, list[Chunk | DayFile]] = defaultdict(list)
        self._left_out: defaultdict[str, set[str]] = defaultdict(set)
        self.tallies: defaultdict[str, list[Tally]] = defaultdict(list)
        """The new readings, by source."""

    def spiller(self) -> Spiller:
        stored_days = (file.partition for file in self._store.files(SAMPLES))
        return Spiller(self._folder, self._group_rows, frozenset([*stored_days, *self._spilled]))

    def add(self, spilled: Iterable[Spilled]) -> None:
        for each in spilled:
            if isinstance(each, Tally):
                self.tallies[each.source_id].append(each)
            else:
                self._spilled[each.day].append(each)

    def readings_by_day(self, source_id: str) -> Counter[str]:
        readings: Counter[str] = Counter()
        for tally in self.tallies.get(source_id, ()):
            readings[tally.day] += tally.readings
        return readings

    def leave_out(self, source_id: str, days: Collection[str]) -> None:
        """Drops the source's readings of these days, both new and stored."""
        self.tallies[source_id] = [t for t in self.tallies[source_id] if t.day not in days]
        for day in days:
            self._left_out[day].add(source_id)

    def stored_readings(self, source_ids: Collection[str]) -> str:
        """SQL for the stored days that have readings of the sources."""
        days = sorted(self._days_of(source_ids))
        return " union all ".join(map(self._stored_day, days)) or SAMPLES.select_no_rows()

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

    def merge(
        self, withdrawn_ids: Collection[str], damaged_days: Collection[str], progress: Progress
    ) -> None:
        """A day that ends up as it was keeps its file, so that no build has to redo it."""
        reduced = self._days_of(withdrawn_ids)
        days = {*self._spilled, *self._left_out, *reduced, *damaged_days}
        for day in progress.track(sorted(days), len(days), "Sorting samples"):
            merged = self._merged(day, withdrawn_ids)
            if merged and day in reduced and day not in damaged_days and self._is_stored(merged):
                continue
            paths = [merged.path, merged.series_path, merged.shared_path] if merged else [None] * 3
            for table, path in zip((SAMPLES, SAMPLE_SERIES, SHARED_SAMPLES), paths, strict=True):
                for file in self._store.files(table, day):
                    self._store.remove(file)
                if path:
                    self._store.add(self._store.stage(table, day, path))

    def _days_of(self, source_ids: Collection[str]) -> set[str]:
        return {
            file.partition
            for table in (SAMPLES, SHARED_SAMPLES)
            for file in self._store.files_from(self._connection, table, source_ids)
        }

    def _paths(self, day: str) -> tuple[list[Path], list[Path]]:
        samples, shared = (self._store.files(table, day) for table in (SAMPLES, SHARED_SAMPLES))
        return list(map(self._store.path, samples)), list(map(self._store.path, shared))

    def _stored_day(self, day: str) -> str:
        return _unmerged(*self._paths(day))

    def _is_stored(self, merged: DayFile) -> bool:
        new = _unmerged([merged.path], list(filter(None, [merged.shared_path])))
        before, after = (
            self._connection.execute(
                f"select count(*), sum(hash(hash(reading))) from ({query}) as reading"
            ).fetchall()
            for query in (self._stored_day(merged.day), new)
        )
        return before == after

    def _merged(self, day: str, withdrawn_ids: Collection[str]) -> DayFile | None:
        """None if the day is left with no reading."""
        new, left_out = self._spilled.pop(day, []), list(self._left_out.get(day, ()))
        stored = self._paths(day)
        if not (any(stored) or left_out) and len(new) == 1 and isinstance(new[0], DayFile):
            return new[0]
        chunks = [each for each in new if isinstance(each, Chunk) and not left_out]
        to_cut = [each for each in new if isinstance(each, DayFile) or left_out]
        is_withdrawn = pl.col("source_id").is_in(list(withdrawn_ids))
        batches = chain(
            chain.from_iterable(map(self._read, to_cut)),
            (batch.filter(~is_withdrawn) for batch in self._batches(*stored)),
        )
        if left_out:
            batches = chain(b.filter(~pl.col("source_id").is_in(left_out)) for b in batches)
        for _, samples in chain.from_iterable(map(by_day, batches)):
            chunks += cut_into_chunks(day, samples, self._folder)
        if not chunks:
            return None
        merged = write_day(day, in_groups_of_hosts(chunks, self._group_rows), self._folder)
        for path in {each.path for each in (*new, *chunks)}:
            path.unlink()
        return merged

    def _read(self, spilled: Chunk | DayFile) -> Iterator[pl.DataFrame]:
        if isinstance(spilled, Chunk):
            return iter([spilled.read(set(spilled.rows_by_host))])
        return self._batches([spilled.path], list(filter(None, [spilled.shared_path])))

    def _batches(self, samples: list[Path], shared: list[Path]) -> Iterator[pl.DataFrame]:
        if shared:
            query = self._connection.sql(_unmerged(samples, shared))
            yield from map(pl.DataFrame, query.to_arrow_reader(_BATCH_ROWS))
        else:
            yield from chain.from_iterable(map(_batches_of, samples))


def _unmerged(samples: list[Path], shared: list[Path]) -> str:
    """SQL for a day's readings as each source gave them."""
    merged, apart = (
        f"select * from {read_parquet(paths, SAMPLES.column_types)}"
        if paths
        else SAMPLES.select_no_rows()
        for paths in (samples, shared)
    )
    if not shared:
        return merged
    is_same = " and ".join(
        f"merged.{name} is not distinct from apart.{name}"
        for name in ("ts", "host", "gpu_index", "mig_slice")
    )
    return f"from ({merged}) as merged anti join ({apart}) as apart on {is_same} union all {apart}"


def _batches_of(path: Path) -> Iterator[pl.DataFrame]:
    try:
        with pyarrow.parquet.ParquetFile(path, read_dictionary=_TEXT) as stored:
            yield from map(pl.DataFrame, stored.iter_batches(_BATCH_ROWS))
    except (pyarrow.ArrowException, OSError):
        raise GpuledgerError(f"{path} is missing or damaged. Restore it from a backup.") from None
