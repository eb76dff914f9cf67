"""Files and folders as a source."""

from pathlib import Path
from typing import Literal

from gpuledger.models.settings.base import Name, Source


class FileSource(Source):
    type: Literal["files"]
    path: Path
    host: Name | None = None
    timezone: Name | None = None
    columns: Name | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    repeated_hour: Literal["first", "second"] | None = None


SOURCES = (FileSource,)
