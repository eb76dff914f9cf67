"""Trims the fixed cost of the commands that load, build and report.

It changes the whole process, so a program that imports gpuledger never runs it.
"""

import atexit
import gc
import os
import sys
from typing import Any

# These end soon, and start no program of the user's, which would inherit the environment.
BATCH_COMMANDS = ("analyze", "demo", "ingest", "forget", "collect", "build", "report")


def tune_for_batch_work() -> None:
    # Imports and records make many objects and few cycles.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # so that the interpreter does not search them on its way out
    # NumPy's BLAS is never used, but its threads spin on every core when it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Reuse freed buffers, since getting fresh pages from the system costs more than filling them.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # Arrow's allocator, in ms
    bytes(30 << 20)  # glibc keeps blocks up to the largest size that it has freed
    _keep_arrow_from_importing_pandas()


class _NoPandas:
    def find_spec(self, name: str, *arguments: Any, **options: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _keep_arrow_from_importing_pandas() -> None:
    """Arrow imports pandas for its first array, only to see whether it was given a Series.

    If that fails, it tries again only when asked for a DataFrame.
    """
    import pyarrow

    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(finder)
