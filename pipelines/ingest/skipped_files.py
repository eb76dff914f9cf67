"""Keeps the list of files that were found but gave nothing, each with the reason."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from gpuledger.collectors.parsing.files import InputFile, storable
from gpuledger.models.database import Connection, Row, create_table, fetch_rows
from gpuledger.models.stored.sources import SKIPPED_FILES
from gpuledger.pipelines.storage.store import Store, write_parquet
from gpuledger.reports.formats import listed

_REASONS_SHOWN = 10


class SkippedFiles:
    def __init__(self, store: Store, connection: Connection) -> None:
        self._store, self._connection = store, connection
        self._names_by_reason: defaultdict[tuple[bool, str], list[str]] = defaultdict(list)
        self._new: list[Row] = []
        self.is_outdated: Callable[[Row], bool] | None = None
        """Picks the stored rows that go."""

    def add(self, file: InputFile, reason: str, is_warning: bool) -> None:
        path = storable(str(file.path))
        self._new.append({"path": path, "reason": storable(reason), "is_warning": is_warning})
        self._names_by_reason[is_warning, reason].append(str(file))

    def look_again(self, files: Iterable[InputFile]) -> None:
        """A warning outlasts its file, whose money or readings are still missing."""
        paths = {storable(str(file.path)) for file in files}
        if paths:
            self.is_outdated = lambda row: (
                row["path"] in paths or not (row["is_warning"] or is_on_disk(row["path"]))
            )

    def lines(self, are_warnings: bool) -> list[str]:
        lines = [
            f"Skipped {listed(names)}: {reason}"
            for (is_warning, reason), names in self._names_by_reason.items()
            if is_warning == are_warnings
        ]
        if len(lines) > _REASONS_SHOWN:
            lines[_REASONS_SHOWN:] = ["More were skipped. `gpuledger status` lists them."]
        return lines

    def stored(self) -> list[Row]:
        return fetch_rows(self._connection, f"{self._store.select(SKIPPED_FILES)} order by path")

    def save(self, scratch: Path) -> None:
        if self.is_outdated is None:
            return
        stored = self.stored()
        rows = [row for row in stored if not self.is_outdated(row)] + self._new
        rows.sort(key=lambda row: row["path"])
        if rows == stored:
            return
        for file in self._store.files(SKIPPED_FILES):
            self._store.remove(file)
        if rows:
            create_table(self._connection, "now_skipped", SKIPPED_FILES.column_types, rows)
            path = write_parquet(self._connection, "from now_skipped", scratch)
            self._store.add(self._store.stage(SKIPPED_FILES, "all", path))


def is_on_disk(path: str) -> bool:
    """An archive's member counts while the archive is there."""
    return any(each.is_file() for each in (Path(path), *Path(path).parents))
