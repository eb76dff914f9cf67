"""What a reader is given and what it gives back."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.parsing.text import Snapshot, SnapshotForm
from gpuledger.models.database import Connection, Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table

if TYPE_CHECKING:
    import polars

LoadMode = Literal["auto", "replace", "add"]


class NotCleanError(Exception):
    """The fast path cannot read this file, so the general reader must."""


@dataclass(frozen=True)
class ReadOptions:
    host: str | None = None
    timezone: str | None = None
    columns: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    repeated_hour: Literal["first", "second"] | None = None
    job: str | None = None
    """Read every file as the log of this Slurm job: `ID` or `CLUSTER/ID`."""
    log_patterns: str = "[]"
    """The settings' own patterns, as JSON. A log that was read with others is read again."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")("replace")
            b"text".decode(self.encoding or "utf-8", "replace")
        except (LookupError, ValueError, AssertionError):
            raise GpuledgerError(
                f"Unknown encoding {self.encoding!r}. Give a name such as utf-8, shift_jis, "
                "cp1251 or utf-16-le."
            ) from None
        try:
            ZoneInfo(self.timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise GpuledgerError(
                f"Unknown time zone {self.timezone!r}. Give a name such as Europe/Oslo or UTC."
            ) from None


@dataclass
class Reading:
    """One file being read. The reader fills in everything after `shared`."""

    head: Head
    layout: Layout
    snapshot: Snapshot
    options: ReadOptions
    connection: Connection
    """Has the macros of `models/macros/`."""
    neighbours: Mapping[PurePath, InputFile]
    """All the files of this ingest, for a format that spans several."""
    companions: Sequence[InputFile] = ()
    """The neighbours that are read along with it."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What a reader has worked out from `neighbours`, kept for its next file."""
    queries: dict[Table, str] = field(default_factory=dict)
    """Rows as SQL, valid until the next file is read. Columns left out are NULL."""
    rows: dict[Table, list[Row]] = field(default_factory=dict)
    rows_read: int = 0
    rows_skipped: int = 0
    warnings: list[str] = field(default_factory=list)
    assumed_utc: bool = False
    assumed_host: str | None = None
    shows_nothing: bool = False
    """Its rows only record that it was seen."""

    @property
    def file(self) -> InputFile:
        return self.head.file

    def skip_rows(self, count: int, description: str) -> None:
        self.rows_skipped += count
        self.warnings.append(f"skipped {description}.")

    def skip_torn_line(self) -> None:
        self.skip_rows(1, "1 torn last line")


@dataclass
class SampleFile:
    """What the fast path needs of a `Reading`, in a form that another process can be sent.

    The fast path fills in everything after `subject`.
    """

    path: Path
    """Its snapshot, which has no torn last line."""
    layout: Layout
    options: ReadOptions
    source_id: str
    subject: str | None
    rows_read: int = 0
    assumed_utc: bool = False
    assumed_host: str | None = None


CleanSamples = Callable[[Sequence[SampleFile]], Iterator["polars.DataFrame"]]


@dataclass(frozen=True)
class Reader:
    format: str
    label: str
    """Its name in messages."""
    signature: tuple[tuple[str, ...], ...]
    """The columns that mark the format. Each is given with its other spellings."""
    read: Callable[[Reading], None]
    ruled_out_by: tuple[str, ...] = ()
    subject: Callable[[InputFile, ReadOptions], str | None] = lambda file, options: None
    """What tells apart two files with equal content: the host or run that each is about."""
    options: tuple[str, ...] = ("timezone", "columns")
    """The `ReadOptions` that can change what it reads."""
    is_bill: bool = False
    survives_truncation: bool = False
    sniffs: Callable[[Head], bool] | None = None
    """Recognises a format that has no header of columns, in place of `signature`."""
    is_binary: bool = False
    """Its snapshot is the file's bytes, and not text."""
    companions: Callable[[PurePath], Iterable[PurePath]] = lambda path: ()
    """The neighbours that it reads along with a file. They are not read by themselves."""
    companion_folders: Callable[[PurePath], Iterable[PurePath]] = lambda path: ()
    """Folders whose every file is a companion."""
    clean_samples: CleanSamples | None = None
    """A fast path to the same samples as `read`, each with its `source_id`, for files that share
    their layout and options. It may raise NotCleanError at any point."""

    @property
    def form(self) -> SnapshotForm:
        if self.is_binary:
            return "bytes"
        return "document" if self.sniffs else "table" if self.signature else "text"

    @property
    def all_options(self) -> tuple[str, ...]:
        """Its own options, plus those that apply to any text or table."""
        if self.form != "table":
            return self.options if self.is_binary else (*self.options, "encoding")
        local = ("repeated_hour",) if "timezone" in self.options else ()
        return (*self.options, "date_order", "decimal_mark", "encoding", *local)

    def missing_columns(self, layout: Layout) -> list[str]:
        return [spellings[0] for spellings in self.signature if not layout.has(*spellings)]

    def recognises(self, layout: Layout) -> bool:
        return not self.missing_columns(layout) and not layout.has(*self.ruled_out_by)
