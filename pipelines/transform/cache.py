"""The build's cache: days' slices and months' results, each under a digest of all its inputs."""

import hashlib
import threading
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuledger.pipelines.storage.store import is_whole

_placing = threading.Lock()


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Cache:
    """A name stands for its content, so a file appears whole and is never rewritten."""

    folder: Path
    behind: Path | None = None
    """A folder that is read but not written: the home's cache, as a Dask worker sees it."""

    def path(self, name: str) -> Path:
        if self.behind and (self.behind / name).exists():
            return self.behind / name
        return self.folder / name

    def has(self, name: str) -> bool:
        path = self.path(name)
        return is_whole(path) if path.suffix == ".parquet" else path.exists()

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A draft that a failure leaves behind goes with the next sweep."""
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"draft-{uuid.uuid4().hex}"
        yield draft
        with _placing:  # two months may make the same day of their margins at once
            if self.has(name):
                draft.unlink()
            else:
                draft.replace(self.folder / name)

    def sweep(self, wanted: Collection[str]) -> None:
        for path in self.folder.glob("*"):
            if path.name not in wanted:
                path.unlink()
