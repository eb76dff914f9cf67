"""Keeps the record's files few, though a source that is polled adds some every five minutes."""

from collections.abc import Iterable
from pathlib import Path

from gpuledger.models.database import Connection
from gpuledger.models.schema import Table
from gpuledger.pipelines.store import Store, write_parquet

MOST_SMALL_FILES = 32
_SMALL_BYTES = 1_000_000


def merge_small_files(
    store: Store, connection: Connection, tables: Iterable[Table], scratch: Path
) -> None:
    """For tables whose files mean nothing apart from their rows."""
    for table in tables:
        small = [f for f in store.files(table) if store.path(f).stat().st_size < _SMALL_BYTES]
        if len(small) > MOST_SMALL_FILES:
            merged = write_parquet(connection, store.select(table, small), scratch)
            for file in small:
                store.remove(file)
            store.add(store.stage(table, small[-1].partition, merged))
