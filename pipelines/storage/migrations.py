"""Brings a home that an earlier release stored up to today's storage format.

Stored tables are read by name, so a new table or column needs only a new `FORMAT_VERSION`, which
makes older releases refuse the home. A step is needed where stored rows must change.
"""

from collections.abc import Callable
from pathlib import Path

from gpuledger.models.database import connect, literal, read_parquet
from gpuledger.models.stored import FORMAT_VERSION
from gpuledger.models.stored.closings import CLOSED_CHARGES, SNAPSHOTS
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store, write_parquet

Step = Callable[[Store, Path], None]
"""Stages its new files in the scratch folder, and adds and removes files. It does not commit."""


def _store_closed_charges(store: Store, scratch: Path) -> None:
    """Version 1 kept a close's chargeback only in its snapshot, which builds do not read."""
    for file in store.files(SNAPSHOTS):
        closing, _, view = file.partition.rpartition("-")
        if view == "chargeback":
            month, revision = closing.split("-r")
            rows = f"select *, {int(revision)} as revision from {read_parquet([store.path(file)])}"
            rows += f" where month = {literal(month)}"
            query = f"select {CLOSED_CHARGES.select_list()} from ({rows})"
            with connect() as connection:
                parquet = write_parquet(connection, query, scratch)
            store.add(store.stage(CLOSED_CHARGES, closing, parquet))


STEPS: dict[int, Step] = {2: _store_closed_charges}
"""By the format version that each step leads to."""


def open_store(home: Home, scratch: Path) -> Store:
    """For a command that holds the write lock. The steps are stored together or not at all.

    With nothing to change, the home keeps its old version until something is stored in it.
    """
    store = Store(home)
    due = [STEPS[version] for version in sorted(STEPS) if version > store.format_version]
    store.format_version, before = FORMAT_VERSION, list(store.live)
    for step in due:
        step(store, scratch)
    if store.live != before:
        store.commit(scratch)
    return store
