"""Brings a home that an earlier release stored up to today's storage format.

Stored tables are read by name, so a new table or column needs only a new `FORMAT_VERSION`, which
makes older releases refuse the home. A step is needed where stored rows must change.
"""

from collections.abc import Callable
from pathlib import Path

from gpuledger.models.stored import FORMAT_VERSION
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store

Step = Callable[[Store, Path], None]
"""Stages its new files in the scratch folder, and adds and removes files. It does not commit."""

STEPS: dict[int, Step] = {}
"""By the format version that each step leads to."""


def open_store(home: Home, scratch: Path) -> Store:
    """For a command that holds the write lock. The steps are stored together or not at all.

    With no step to take, the home keeps its old version until something is stored in it.
    """
    store = Store(home)
    due = [STEPS[version] for version in sorted(STEPS) if version > store.format_version]
    store.format_version = FORMAT_VERSION
    for step in due:
        step(store, scratch)
    if due:
        store.commit(scratch)
    return store
