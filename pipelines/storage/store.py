"""The raw store: immutable Parquet files, and the index that says which of them are live."""

import json
import os
import time
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gpuledger.models.database import Connection, literal, read_parquet
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.stored import FORMAT_VERSION
from gpuledger.pipelines.storage.home import Home, move_into_place

# An SQL client that opened an earlier warehouse may still be reading a replaced file.
_GRACE_SECONDS = 24 * 3600
_DAMAGED_FILES_SHOWN = 5


@dataclass(frozen=True)
class StoredFile:
    table: str
    partition: str
    name: str
    """Its path under `data/`."""
    details: dict[str, str | None] = field(default_factory=dict, compare=False)


class Store:
    """Changes stay in the scratch folder, unseen by others, until `commit`.

    A writer gets its store from `migrations.open_store`.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._staged: dict[str, Path] = {}
        self._retired: list[StoredFile] = []
        self.format_version = FORMAT_VERSION
        self.ingests = 0
        self.is_simulated = False
        self.live: list[StoredFile] = []
        self.collected: dict[str, dict[str, Any]] = {}
        """For each source in the settings: its `cursor`, `settings` digest and `collected_at`."""
        self.copies: dict[str, str] = {}
        """Paths at which a loaded file's content was found again, each with its `source_id`."""
        self.set_aside: list[StoredFile] = []
        """Versions of bills that do not count while those in their `replaced_by` do."""
        if home.index_file.exists():
            self._load_index()
        elif any(home.data.glob("*/*.parquet")):
            raise GpuledgerError(
                f"{home.index_file} is missing, though data is stored beside it. Restore it from "
                "a backup, or load your files into a new home."
            )
        self._committed = set(self.live)
        self._committed_notes = self._notes()

    @property
    def has_changed(self) -> bool:
        return set(self.live) != self._committed or self._notes() != self._committed_notes

    def damaged_files(self) -> list[StoredFile]:
        return [file for file in self.live if not is_whole(self.path(file))]

    def describe_damage(self, files: list[StoredFile]) -> str:
        names = [str(self.path(file)) for file in files[:_DAMAGED_FILES_SHOWN]]
        more = f" and {len(files) - len(names):,} more" if len(files) > len(names) else ""
        return (
            f"Cannot read the stored data: {', '.join(names)}{more} "
            f"{'are' if len(files) > 1 else 'is'} missing or cut short. Load the original files "
            f"again, or restore {self._home.data} from a backup."
        )

    def files(self, table: Table, partition: str | None = None) -> list[StoredFile]:
        return [
            file
            for file in self.live
            if file.table == table.name and partition in (None, file.partition)
        ]

    def path(self, file: StoredFile) -> Path:
        return self._staged.get(file.name) or self._home.data / file.name

    def select(self, table: Table, files: list[StoredFile] | None = None) -> str:
        """SQL for a table's rows, from all its files unless some are given."""
        files = self.files(table) if files is None else files
        if not files:
            return table.select_no_rows()
        return f"select * from {read_parquet(map(self.path, files), table.column_types)}"

    def files_from(
        self, connection: Connection, table: Table, source_ids: Collection[str]
    ) -> list[StoredFile]:
        """The table's files that hold a row from any of the sources."""
        if not source_ids:
            return []
        first_row = f"where {is_from(source_ids)} limit 1"
        return [
            file
            for file in self.files(table)
            if connection.execute(f"from ({self.select(table, [file])}) {first_row}").fetchall()
        ]

    def stage(
        self, table: Table, partition: str, parquet: Path, **details: str | None
    ) -> StoredFile:
        """Gives a finished file its place in the raw store. It counts once it is added."""
        file = StoredFile(
            table.name, partition, f"{table.name}/{partition}-{uuid.uuid4().hex}.parquet", details
        )
        self._staged[file.name] = parquet
        return file

    def add(self, file: StoredFile) -> None:
        self.live.append(file)

    def remove(self, file: StoredFile) -> None:
        self.live.remove(file)
        if file.name not in self._staged:
            self._retired.append(file)

    def clear(self) -> None:
        for file in list(self.live):
            self.remove(file)
        self.copies.clear()
        self.set_aside.clear()

    def commit(self, scratch: Path) -> None:
        """Keeps what a poll stored since this store was opened, but does not add it to `live`."""
        with self._home.index_locked():
            if not self._home.index_file.exists():
                # Data with no index beside it then means a lost index, never a killed ingest.
                self._write_index(scratch, [])
            files = self._merged_with(Store(self._home))
            for file in (*self.live, *self.set_aside):
                if file.name in self._staged:
                    move_into_place(self._staged.pop(file.name), self._home.data / file.name)
            for file in self._retired:
                with suppress(FileNotFoundError):
                    os.utime(self.path(file))  # the grace period starts now
            self.ingests += 1
            self._write_index(scratch, files)
            self._committed, self._committed_notes = set(self.live), self._notes()

    def _notes(self) -> dict[str, Any]:
        return {"copies": dict(self.copies), "set_aside": list(map(asdict, self.set_aside))}

    def _merged_with(self, latest: "Store") -> list[StoredFile]:
        removed = self._committed.difference(self.live)
        if latest.ingests != self.ingests:
            if not removed.issubset(latest.live) or latest.is_simulated != self.is_simulated:
                raise GpuledgerError(
                    f"A poll stored data in {self._home.folder} while this command was changing "
                    "the same files. Nothing was changed. Run it again."
                )
            self.ingests, self.collected = latest.ingests, latest.collected
        added = [file for file in self.live if file not in self._committed]
        return [file for file in latest.live if file not in removed] + added

    def sweep(self) -> None:
        """Deletes replaced and abandoned files. Call it once the warehouse uses only live ones."""
        counting = {file.details.get("source_id") for file in self.live}
        # Of a bill's older versions, only the one that forgetting would bring back is kept.
        spare = [file for file in self.set_aside if counting & replacers_of(file)]
        live = {self.path(file) for file in (*self.live, *spare, *Store(self._home).live)}
        for path in self._home.data.glob("*/*.parquet"):
            if path not in live and time.time() - path.stat().st_mtime > _GRACE_SECONDS:
                path.unlink()

    def _write_index(self, scratch: Path, files: list[StoredFile]) -> None:
        index = {
            "format_version": self.format_version,
            "ingests": self.ingests,
            "is_simulated": self.is_simulated,
            "collected": self.collected if files or self._home.index_file.exists() else {},
            "files": [asdict(file) for file in sorted(files, key=lambda file: file.name)],
            **self._notes(),
        }
        (scratch / "index.json").write_text(json.dumps(index, indent=1), encoding="utf-8")
        move_into_place(scratch / "index.json", self._home.index_file)

    def _load_index(self) -> None:
        try:
            index = json.loads(self._home.index_file.read_text(encoding="utf-8"))
            if index["format_version"] > FORMAT_VERSION:
                raise GpuledgerError(
                    f"{self._home.folder} has storage format {index['format_version']}, and this "
                    f"gpuledger reads up to {FORMAT_VERSION}. Upgrade gpuledger."
                )
            self.format_version = index["format_version"]
            self.ingests = index["ingests"]
            self.is_simulated = index["is_simulated"]
            self.collected = index["collected"]
            self.live = [StoredFile(**file) for file in index["files"]]
            self.copies = dict(index.get("copies", {}))
            self.set_aside = [StoredFile(**file) for file in index.get("set_aside", [])]
        except (ValueError, KeyError, TypeError):
            raise GpuledgerError(
                f"{self._home.index_file} is damaged. Restore it from a backup, or load your "
                "files into a new home."
            ) from None


def replacers_of(file: StoredFile) -> set[str]:
    return set((file.details.get("replaced_by") or "").split())


def is_whole(parquet: Path) -> bool:
    """Whether the file is there, and ends as a Parquet file does."""
    try:
        with parquet.open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            return stream.tell() > 0 and stream.read() == b"PAR1"
    except OSError:
        return False


def is_from(source_ids: Collection[str]) -> str:
    """SQL for "this row came from one of the sources"."""
    return f"source_id in ({', '.join(map(literal, source_ids))})" if source_ids else "false"


def write_parquet(connection: Connection, query: str, scratch: Path) -> Path:
    path = scratch / f"{uuid.uuid4().hex}.parquet"
    options = "format parquet, compression zstd, compression_level 1"
    connection.execute(f"copy ({query}) to {literal(path)} ({options})")
    return path


MOST_SMALL_FILES = 32
_SMALL_BYTES = 1_000_000


def is_small(store: Store, file: StoredFile) -> bool:
    return is_whole(store.path(file)) and store.path(file).stat().st_size < _SMALL_BYTES


def merge_small_files(
    store: Store, connection: Connection, tables: Iterable[Table], scratch: Path
) -> None:
    """For tables whose files mean nothing apart from their rows."""
    for table in tables:
        small = [file for file in store.files(table) if is_small(store, file)]
        if len(small) > MOST_SMALL_FILES:
            merged = write_parquet(connection, store.select(table, small), scratch)
            for file in small:
                store.remove(file)
            store.add(store.stage(table, small[-1].partition, merged))
