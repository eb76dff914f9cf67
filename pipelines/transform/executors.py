"""Where the parts of days are sliced: in this process's threads, or on a Dask cluster."""

import logging
import os
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.operations import Build
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.transform import slice_task
from gpuledger.pipelines.transform.slice_task import DayPart, Sliced, slice_part, slice_sent_part

CONNECT_SECONDS = 10.0
# A cluster may start its workers only once it has work, or replace one that died.
NO_WORKER_SECONDS = 60.0
_POLL_SECONDS = 1.0

_MAX_THREADS = 4
# Besides its readings, each thread keeps about 100 MB of working space.
_LIMIT_MB_PER_THREAD = 500
_SHARE_OF_MEMORY = 0.15
# A reading's four columns, and its share of the slices and of the decoder's buffers.
_BYTES_PER_READING = 32


@dataclass(frozen=True)
class Pool:
    start: Callable[[DayPart], Callable[[], Sliced]]
    """Starts a part, and gives the function that waits for its slices."""
    parts_in_hand: Callable[[], int]
    readings_per_part: int

    def map(self, parts: Iterable[DayPart]) -> Iterator[Sliced]:
        """In order. A part is planned only when there is room for it."""
        waiting: deque[Callable[[], Sliced]] = deque()
        for part in parts:
            waiting.append(self.start(part))
            while len(waiting) >= self.parts_in_hand():
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()


@contextmanager
def open_pool(settings: Build, progress: Progress) -> Iterator[Pool]:
    readings = int(settings.memory_limit_mb * 1e6 * _SHARE_OF_MEMORY / _BYTES_PER_READING)
    if settings.scheduler:
        with _connect(settings.scheduler) as client:
            cluster = _Cluster(client, settings.scheduler, progress)
            yield Pool(cluster.start, cluster.parts_in_hand, readings // _MAX_THREADS)
        return
    threads = min(
        _MAX_THREADS, os.cpu_count() or 1, settings.memory_limit_mb // _LIMIT_MB_PER_THREAD
    )
    executor = ThreadPoolExecutor(threads)
    try:
        yield Pool(
            lambda part: executor.submit(slice_part, part).result,
            lambda: threads + 1,
            readings // threads,
        )
    finally:
        executor.shutdown(cancel_futures=True)
        pa.default_memory_pool().release_unused()


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed.versions import VersionMismatchWarning
    except ImportError:
        raise GpuledgerError("A scheduler needs Dask. Run: pip install 'gpuledger[dask]'") from None
    # Dask's log of a lost connection is a traceback, and we give a message in its place.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise GpuledgerError(
            f"Cannot use {address!r} as a Dask scheduler: {error}. Give an address such as "
            "tcp://HOST:8786."
        ) from None
    except OSError:
        raise TransientError(
            f"Cannot reach a Dask scheduler at {address}. Check the address and that `dask "
            "scheduler` runs there, or build without a scheduler. Nothing was changed."
        ) from None
    with client:
        yield client


@dataclass(frozen=True)
class _Call:
    """Unpickling it slices the part. Dask sees only bytes, so its scheduler needs no gpuledger."""

    part: DayPart

    def __reduce__(self) -> tuple[Any, ...]:
        return slice_sent_part, (slice_task.CODE_DIGEST, pickle.dumps(self.part))


class _Cluster:
    def __init__(self, client: Any, address: str, progress: Progress) -> None:
        self._client, self._address, self._progress = client, address, progress
        self._threads = 0
        self._counted_at = -_POLL_SECONDS

    def parts_in_hand(self) -> int:
        return 2 * max(1, self._count_threads())

    def start(self, part: DayPart) -> Callable[[], Sliced]:
        with self._explained():
            future = self._client.submit(pickle.loads, pickle.dumps(_Call(part)), pure=False)
        return lambda: self._wait_for(future)

    def _wait_for(self, future: Any) -> Sliced:
        seconds_without_workers = 0.0
        while seconds_without_workers < NO_WORKER_SECONDS:
            with self._explained():
                try:
                    sliced: Sliced = future.result(_POLL_SECONDS)
                    return sliced
                except TimeoutError:
                    pass
            if self._count_threads():
                seconds_without_workers = 0
                continue
            if not seconds_without_workers:
                self._progress.note(f"Waiting for a worker to join {self._address}")
            seconds_without_workers += _POLL_SECONDS
        raise TransientError(self._says("has no workers. Start some with `dask worker ADDRESS`."))

    def _count_threads(self) -> int:
        if time.monotonic() - self._counted_at >= _POLL_SECONDS:
            with self._explained():
                if not self._client.scheduler:
                    raise ConnectionError
                workers = self._client.nthreads(callback_timeout=NO_WORKER_SECONDS)
            self._threads = sum(workers.values())
            self._counted_at = time.monotonic()
        return self._threads

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import CancelledError, KilledWorker
        from distributed.client import ClosedClientError

        try:
            yield
        except (ImportError, slice_task.OtherCodeError) as error:
            cause = f" ({error})" if str(error) else ""
            raise GpuledgerError(
                self._says(
                    f"has a worker without this version of gpuledger{cause}. Install the same "
                    "one on every worker, and restart them."
                )
            ) from None
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise GpuledgerError(
                self._says(
                    f"has a worker that cannot read {error.filename}: {error.strerror}. Mount the "
                    "home at the same path on every worker."
                )
            ) from None
        except KilledWorker:
            raise GpuledgerError(
                self._says(
                    "lost several workers to one task. See their logs. If they ran out of memory, "
                    "give them more, or lower `memory_limit_mb` under [build]."
                )
            ) from None
        except (OSError, CancelledError, ClosedClientError):
            raise TransientError(
                self._says("stopped answering. Build again once it runs.")
            ) from None

    def _says(self, trouble: str) -> str:
        return f"The Dask cluster at {self._address} {trouble}\nThe warehouse was left as it was."
