"""Works out how a file is laid out: its container, separator, header line and column names."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import pyarrow
import pyarrow.parquet

from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.parsing.files import READ_ERRORS, InputFile
from gpuledger.collectors.parsing.text import decode_head, read_head
from gpuledger.models.errors import GpuledgerError

_HEAD_BYTES = 1 << 17
_TITLE_LINES = 12
_PACKED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_SEPARATORS = ",;\t"


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """`memory.used [MiB]` and `Memory Used` are both `memoryused`."""
    return re.sub(r"\[.*?\]|[^a-z0-9]", "", header.lower())


@dataclass(frozen=True)
class Layout:
    container: Literal["parquet", "jsonl", "delimited"]
    columns: tuple[str, ...]
    separator: str = ""
    lines_before_rows: int = 0

    @cached_property
    def keys(self) -> list[str]:
        return [header_key(column) for column in self.columns]

    def position(self, *headers: str) -> int | None:
        """The position of the first of these headers that the file has."""
        present = (key for key in map(header_key, headers) if key in self.keys)
        return next((self.keys.index(key) for key in present), None)

    def has(self, *headers: str) -> bool:
        return self.position(*headers) is not None


@dataclass(frozen=True)
class Head:
    """The start of a file: enough to recognise it."""

    file: InputFile
    is_parquet: bool
    lines: list[str]
    start: bytes
    """The first bytes, decompressed."""

    @property
    def is_archive(self) -> bool:
        """Whether it is an archive that is not opened: an unsupported kind, or a nested one."""
        is_zip = self.start.startswith(b"PK\x03\x04") and ".zip" in self.file.path.name.lower()
        return is_zip or self.start.startswith(_PACKED) or self.start[257:262] == b"ustar"

    @classmethod
    def of(cls, file: InputFile) -> "Head":
        start = read_head(file, _HEAD_BYTES)
        if start.startswith(b"PAR1"):
            return cls(file, True, [], start)
        return cls(file, False, decode_head(start, file.encoding).split("\n"), start)

    @property
    def first_line(self) -> str:
        return next((line for line in self.lines if line.strip()), "")

    def layouts_with_header(self) -> Iterator[Layout]:
        """Each way to read a header from the file, the likeliest first."""
        if self.is_parquet:
            yield self._parquet_layout()
        elif keys := self._json_keys():
            yield Layout("jsonl", keys)
        else:
            for number, line in enumerate(self.lines[:_TITLE_LINES], start=1):
                if separator := _separator_of(line):
                    yield Layout("delimited", split_line(line, separator), separator, number)

    def layout_with_columns(self, columns: Sequence[str]) -> Layout | None:
        """The layout of a file with no header, if its rows have this many cells."""
        for line in self.lines[:_TITLE_LINES]:
            separator = _separator_of(line)
            if separator and re.search(r"\d{4}", line):  # a row has a date, where prose may not
                width = len(split_line(line.removesuffix(separator), separator))
                if len(columns) in (width, width + line.endswith(separator)):
                    return Layout("delimited", tuple(columns), separator)
        return None

    def _parquet_layout(self) -> Layout:
        try:
            with self.file.open() as stream:
                return Layout("parquet", tuple(pyarrow.parquet.read_schema(stream).names))
        except (pyarrow.ArrowException, UnicodeDecodeError, *READ_ERRORS):
            raise GpuledgerError(
                f"{self.file} is a damaged or unfinished Parquet file. Copy it again."
            ) from None

    def _json_keys(self) -> tuple[str, ...]:
        keys: dict[str, None] = {}
        if self.first_line.lstrip().startswith("{"):
            for line in self.lines:
                try:
                    record = parse_json(line)
                except ValueError:
                    continue
                if isinstance(record, dict):
                    keys.update(dict.fromkeys(record))
        return tuple(keys)


def split_line(line: str, separator: str) -> tuple[str, ...]:
    if separator not in _SEPARATORS:
        return tuple(cell.strip() for cell in line.split(separator))
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return ()
    return tuple(cell.strip() for cell in cells)


def _separator_of(line: str) -> str | None:
    # sacct's --delimiter may add a character to its bar, as in `|#`.
    for bars in re.findall(r"\|[^\w\s|\"]+", line)[:1]:
        if line.count(bars) * bars.count("|") == line.count("|") > 1:
            return str(bars)
    if line.count("|") >= 3:  # sacct's cells hold commas of their own
        return "|"
    separator = max(_SEPARATORS + "|", key=line.count)
    return separator if separator in line else None
