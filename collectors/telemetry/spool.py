"""The spools of `agent` and `run`, as files to ingest and as a source to collect from."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory

from gpuledger.collectors.clients.buckets import (
    Bucket,
    ObjectChangedError,
    StoredObject,
    open_bucket,
)
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.node.spool import SEGMENT_NAME, VERSION_KEY
from gpuledger.collectors.parsing.files import READ_ERRORS
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.telemetry.spool_segments import (
    FORMAT,
    LABEL,
    Segment,
    SpoolRows,
    read_segments,
)
from gpuledger.models.database import connect
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import SpoolSource
from gpuledger.models.stored.samples import SAMPLES

_BATCH_BYTES = 32 << 20
_PARALLEL_FETCHES = 8


def _is_segment(head: Head) -> bool:
    return head.first_line.startswith("{") and f'"{VERSION_KEY}":' in head.first_line


def _later_that_day(path: PurePath) -> Sequence[PurePath]:
    """A host's segments of one day are read as one file, since each read has a fixed cost."""
    name = SEGMENT_NAME.fullmatch(path.name)
    if not name:
        return ()
    try:
        changed_ns = Path(path.parent).stat().st_mtime_ns
        group = _host_days(path.parent, changed_ns).get(name["host_day"], [])
    except OSError:  # inside an archive
        return ()
    return [other for other in group if other.name > path.name]


@lru_cache(maxsize=8)
def _host_days(folder: PurePath, changed_ns: int) -> dict[str, list[PurePath]]:
    groups = defaultdict(list)
    with os.scandir(folder) as entries:
        for name in filter(None, (SEGMENT_NAME.fullmatch(entry.name) for entry in entries)):
            groups[name["host_day"]].append(folder / name[0])
    return {host_day: sorted(paths) for host_day, paths in groups.items()}


def _read(reading: Reading) -> None:
    segments = [Segment(str(reading.file), reading.snapshot.path.read_bytes())]
    for file in filter(None, map(reading.neighbours.get, _later_that_day(reading.file.path))):
        try:
            with file.open() as stream:
                segments.append(Segment(str(file.path), stream.read()))
        except READ_ERRORS as error:
            raise GpuledgerError(f"Cannot read {file}: {error}. Copy it again.") from None
    found = read_segments(reading.connection, segments)
    if found.sample_count:
        reading.queries[SAMPLES] = found.samples_query
    reading.rows.update({table: rows for table, rows in found.rows.items() if rows})
    reading.rows_read = found.sample_count
    reading.rows_skipped = found.damaged_lines
    reading.warnings += _warnings(found)
    if found.torn_lines:
        reading.skip_rows(found.torn_lines, f"torn last lines: {found.torn_lines}")


def _warnings(found: SpoolRows) -> list[str]:
    damaged = [f"skipped damaged lines: {found.damaged_lines}."] if found.damaged_lines else []
    return damaged + [f"skipped {place}, whose first line is damaged." for place in found.headless]


class _Seen:
    """How many bytes of each segment are stored.

    The cursor has one entry for each writer and day, with its segments' sizes in order. Entries
    leave with their segments, so the cursor grows no larger than the spool.
    """

    def __init__(self, cursor: dict[str, str] | None, listed: Sequence[StoredObject]) -> None:
        streams = {_stream_and_number(each)[0] for each in listed}
        self._sizes = {
            stream: dict(enumerate(map(int, sizes.split())))
            for stream, sizes in (cursor or {}).items()
            if stream in streams
        }

    def size(self, listed: StoredObject) -> int:
        stream, number = _stream_and_number(listed)
        return self._sizes.get(stream, {}).get(number, 0)

    def advance(self, listed: StoredObject, size: int) -> None:
        stream, number = _stream_and_number(listed)
        self._sizes.setdefault(stream, {})[number] = size

    def cursor(self) -> dict[str, str]:
        return {
            stream: " ".join(str(sizes.get(number, 0)) for number in range(max(sizes) + 1))
            for stream, sizes in self._sizes.items()
        }


def _file_name(listed: StoredObject) -> str:
    return PurePosixPath(listed.key).name


def _stream_and_number(listed: StoredObject) -> tuple[str, int]:
    name = SEGMENT_NAME.fullmatch(_file_name(listed))
    assert name
    return name["stream"], int(name["number"])


def _pull(source: SpoolSource, pull: Pull) -> Iterator[Batch]:
    bucket = open_bucket(source.path, source, pull)
    everything = sorted(bucket.list(), key=lambda each: each.size)
    # Of two copies in different folders, the longer holds all that the other does.
    by_name = {_file_name(each): each for each in everything}
    # Names start with the day, and a batch that keeps to few days rewrites few stored files.
    listed = [by_name[name] for name in sorted(by_name) if SEGMENT_NAME.fullmatch(name)]
    if not listed:
        pull.warn(f"{bucket.location} holds no spool segments yet.")
    seen = _Seen(pull.cursor, listed)
    for group in _in_batches([each for each in listed if each.size > seen.size(each)]):
        segments = []
        for each, content in zip(group, _fetch_all(bucket, group, pull), strict=True):
            if len(content) > seen.size(each):
                segments.append(Segment(bucket.url(each.key), content, seen.size(each)))
                seen.advance(each, len(content))
        with connect() as connection:
            found = read_segments(connection, segments)
            samples = connection.sql(found.samples_query).to_arrow_table()
        tables = {table: rows for table, rows in {SAMPLES: samples, **found.rows}.items() if rows}
        rows = Rows(FORMAT, LABEL, tables, found.damaged_lines, _warnings(found))
        yield Batch(rows=rows, cursor=seen.cursor())


def _in_batches(listed: Sequence[StoredObject]) -> Iterator[list[StoredObject]]:
    group: list[StoredObject] = []
    size_bytes = 0
    for each in listed:
        group.append(each)
        size_bytes += each.size
        if size_bytes >= _BATCH_BYTES or each is listed[-1]:
            yield group
            group, size_bytes = [], 0


def _fetch_all(bucket: Bucket, group: Sequence[StoredObject], pull: Pull) -> list[bytes]:
    """A segment replaced or removed since the listing comes back empty, until the next pull."""
    with TemporaryDirectory(dir=pull.folder) as folder:

        def fetch(listed: StoredObject) -> bytes:
            try:
                if "://" in bucket.location:
                    return bucket.fetch(listed, Path(folder)).read_bytes()
                return Path(bucket.url(listed.key)).read_bytes()  # it may grow meanwhile
            except (ObjectChangedError, FileNotFoundError):
                return b""

        with ThreadPoolExecutor(_PARALLEL_FETCHES) as pool:
            return list(pool.map(fetch, group))


READERS = (
    Reader(
        FORMAT,
        LABEL,
        (),
        _read,
        options=(),
        survives_truncation=True,
        sniffs=_is_segment,
        companions=_later_that_day,
    ),
)
COLLECTORS = (Collector(SpoolSource, _pull),)
