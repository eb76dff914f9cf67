"""Where tasks run: in this process's threads, or on a Dask cluster."""

import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.pipelines.progress import Item, Progress
from gpuledger.pipelines.storage.fingerprint import code_digest

CONNECT_SECONDS = 10.0
# A cluster may start its workers only once it has work, or replace one that died.
NO_WORKER_SECONDS = 60.0
_POLL_SECONDS = 1.0
# Taken on import, since a worker goes on running its old code after an upgrade.
CODE_DIGEST = code_digest()

Result = TypeVar("Result")


class OtherCodeError(Exception):
    """The task was planned by another version of this code."""


@dataclass(frozen=True)
class Pool:
    start: Callable[[Callable[[], Any]], Callable[[], Any]]
    """Starts a task, and gives the function that waits for its result."""
    workers: Callable[[], int]

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """In order. An item is taken only when there is room for it."""
        waiting: deque[Callable[[], Result]] = deque()
        for item in items:
            waiting.append(self.start(partial(function, item)))
            while len(waiting) > max(1, self.workers()):
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()


@contextmanager
def threads(count: int) -> Iterator[Pool]:
    executor = ThreadPoolExecutor(count)
    try:
        # One task at a time runs in this thread, where Ctrl-C reaches it.
        yield Pool(lambda task: executor.submit(task).result if count > 1 else task, lambda: count)
    finally:
        executor.shutdown(cancel_futures=True)
        pa.default_memory_pool().release_unused()


@contextmanager
def cluster(address: str, progress: Progress) -> Iterator[Pool]:
    """Its tasks, and what they return, must be fit to pickle."""
    with _connect(address) as client:
        yield _Cluster(client, address, progress).pool


@contextmanager
def own_cluster() -> Iterator[Pool]:
    """For a task that is running on a worker. Its thread is free for other tasks meanwhile."""
    from distributed import worker_client

    with worker_client() as client:
        yield _Cluster(client, client.scheduler.address, Progress()).pool


def run_sent(sender_digest: str, pickled_task: bytes) -> Any:
    """What a Dask worker runs. Every release must keep its name and parameters."""
    if sender_digest != CODE_DIGEST:
        raise OtherCodeError
    return pickle.loads(pickled_task)()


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
    """Unpickling it runs the task. Dask sees only bytes, so its scheduler needs no gpuledger."""

    task: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return run_sent, (CODE_DIGEST, pickle.dumps(self.task))


class _Cluster:
    def __init__(self, client: Any, address: str, progress: Progress) -> None:
        self._client, self._address, self._progress = client, address, progress
        self._threads = 0
        self._counted_at = -_POLL_SECONDS

    @property
    def pool(self) -> Pool:
        return Pool(self._start, self.count_threads)

    def _start(self, task: Callable[[], Any]) -> Callable[[], Any]:
        with self._explained():
            future = self._client.submit(pickle.loads, pickle.dumps(_Call(task)), pure=False)
        return lambda: self._wait_for(future)

    def _wait_for(self, future: Any) -> Any:
        seconds_without_workers = 0.0
        while seconds_without_workers < NO_WORKER_SECONDS:
            with self._explained():
                try:
                    return future.result(_POLL_SECONDS)
                except TimeoutError:
                    pass
            if self.count_threads():
                seconds_without_workers = 0
                continue
            if not seconds_without_workers:
                self._progress.note(f"Waiting for a worker to join {self._address}")
            seconds_without_workers += _POLL_SECONDS
        raise TransientError(self._says("has no workers. Start some with `dask worker ADDRESS`."))

    def count_threads(self) -> int:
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
        except (ImportError, OtherCodeError) as error:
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
