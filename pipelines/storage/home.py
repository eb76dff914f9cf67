"""The home folder: where things are in it, and the locks that its writers take."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.progress import Progress


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def at(cls, folder: Path | str | None = None) -> "Home":
        chosen = folder or os.environ.get("GPULEDGER_HOME") or "gpuledger-home"
        return cls(Path(chosen).expanduser().resolve())

    @property
    def own_settings_file(self) -> Path:
        return self.folder / "gpuledger.toml"

    @property
    def demo_settings_file(self) -> Path:
        return self.folder / "simulated-settings.toml"

    @property
    def settings_file(self) -> Path:
        """The demo's invoices and budgets count only until the user has settings or data."""
        if self.demo_settings_file.exists() and not self.own_settings_file.exists():
            return self.demo_settings_file
        return self.own_settings_file

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def index_file(self) -> Path:
        return self.data / "index.json"

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    @property
    def results(self) -> Path:
        return self.cache / "results"

    @property
    def warehouse(self) -> Path:
        return self.folder / "warehouse.duckdb"

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def lock_file(self) -> Path:
        return self.folder / "gpuledger.lock"

    @property
    def demo_exports(self) -> Path:
        return self.folder / "simulated-exports"

    @contextmanager
    def writing(self, progress: Progress) -> Iterator[Path]:
        """Queues behind other commands, and yields an empty scratch folder on the home's disk."""
        with self._locked(self.lock_file, progress), self._scratch("scratch") as scratch:
            yield scratch

    @contextmanager
    def loading(self, progress: Progress, beside_builds: bool) -> Iterator[Path]:
        """As `writing`, but nobody else commits to the raw store meanwhile.

        With `beside_builds` it does not wait for a build, so it must leave the samples alone: a
        build may be pruning them.
        """
        queue = nullcontext() if beside_builds else self._locked(self.lock_file, progress)
        with queue, self.index_locked(progress), self._scratch("loading") as scratch:
            yield scratch

    def index_locked(self, progress: Progress | None = None) -> AbstractContextManager[None]:
        return self._locked(self.folder / "index.lock", progress)

    @contextmanager
    def _locked(self, path: Path, progress: Progress | None) -> Iterator[None]:
        from filelock import FileLock, Timeout  # slow to import, and readers never need it

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path, is_singleton=True)  # so that one thread may take it twice
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if progress:
                progress.note(
                    f"Waiting for another gpuledger command that is writing to {self.folder}"
                )
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        scratch = self.cache / name
        try:
            shutil.rmtree(scratch, ignore_errors=True)  # left by a writer that was killed
            scratch.mkdir(parents=True)
            yield scratch
        except Exception as error:
            # Each library has an error of its own for this, and may call it a damaged file.
            if not _is_disk_full(error):
                raise
            raise GpuledgerError(
                f"Cannot write to {self.folder}: the disk is full. What was stored is unharmed. "
                "Free some space, and run this again."
            ) from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _is_disk_full(error: BaseException | None) -> bool:
    signs = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
    return error is not None and (
        any(sign in str(error) for sign in signs) or _is_disk_full(error.__context__)
    )


def move_into_place(finished: Path, destination: Path) -> None:
    """Readers see the old file or the new one, never a part of either."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    _flush(finished)
    finished.replace(destination)
    _flush(destination.parent)


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
