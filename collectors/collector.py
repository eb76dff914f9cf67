"""What a collector is given when it pulls from a source, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow

from gpuledger.collectors.node.log_patterns import Pattern
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import LoadMode, ReadOptions
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.settings.base import Source

SourceSettings = TypeVar("SourceSettings", bound=Source)


@dataclass(frozen=True)
class Pull:
    name: str
    """The source's name in the settings."""
    cursor: Any
    """The last stored batch's cursor. None at first, and after the source's settings change."""
    folder: Path
    """The source's own folder in the cache. It is kept between pulls, but may be deleted."""
    home_folder: Path
    now: datetime
    """UTC, with no zone, like all stored times."""
    note: Callable[[str], None]
    warn: Callable[[str], None]
    log_patterns: Sequence[Pattern] = ()

    def path(self, setting: Path) -> Path:
        """A relative path in the settings starts at the home folder."""
        return self.home_folder / setting.expanduser()


@dataclass(frozen=True)
class Rows:
    """Typed rows from an API. Columns left out are NULL. Bills come as files."""

    format: str
    label: str
    tables: Mapping[Table, list[Row] | pyarrow.Table]
    rows_skipped: int = 0
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Batch:
    """Stored whole, with its cursor, or not at all. The collector resumes once it is stored.
    If it is refused, the `yield` raises, so that a collector may go on with other batches."""

    files: Sequence[InputFile] = ()
    rows: Rows | None = None
    cursor: Any = None
    """Any JSON value. None keeps the previous cursor."""
    options: ReadOptions = field(default_factory=ReadOptions)
    mode: LoadMode = "auto"


@dataclass(frozen=True)
class Collector(Generic[SourceSettings]):
    settings_type: type[SourceSettings]
    pull: Callable[[SourceSettings, Pull], Iterator[Batch]]
