"""Finds the files under the paths that a user gave, looking inside gzip and zip."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, cast

from gpuledger.models.errors import GpuledgerError

# What damaged, encrypted or unreadable files raise while they are read.
READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError)

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\x03\x04"
_JUNK_FOLDERS = {"__MACOSX", "__pycache__", "node_modules"}


@dataclass(frozen=True)
class InputFile:
    path: PurePath
    """Absolute. An archive's member continues the archive's path, as if that were a folder."""
    open_raw: Callable[[], AbstractContextManager[IO[bytes]]]
    is_named: bool = False
    """The user named this very file, and not a folder that holds it."""

    @classmethod
    def at(cls, path: Path, known_as: str | None = None) -> "InputFile":
        """A local file. A download is `known_as` its origin, such as `s3://bucket/key`."""
        return cls(PurePath(known_as or path), partial(_open_file, path))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed."""
        with self.open_raw() as raw:
            is_gzip = raw.read(2) == _GZIP_MAGIC
            raw.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if is_gzip else raw

    def __str__(self) -> str:
        if self.path.is_relative_to(Path.cwd()):
            return str(self.path.relative_to(Path.cwd()))
        return re.sub(r"^(\w\w+):/", r"\1://", str(self.path))  # a path drops one slash of a URL


def find_files(paths: Sequence[Path], is_excluded: Callable[[Path], bool]) -> list[InputFile]:
    """Every file once, in a fixed order. Hidden entries and excluded folders are passed over."""
    found: dict[PurePath, InputFile] = {}
    for given in paths:
        if not given.exists():
            raise GpuledgerError(f"{given} does not exist. Check the path.")
        if not (given.is_dir() or given.is_file()):
            raise GpuledgerError(f"{given} is not a file or a folder. Save it as a file first.")
        # A link keeps its own name, which may be the host's.
        root = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
        try:
            for path in _walk(root, is_excluded, set()) if root.is_dir() else [root]:
                for file in _unpack(path, is_named=path == root):
                    found.setdefault(file.path, file)
        except OSError as error:
            raise GpuledgerError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return [found[path] for path in sorted(found)]


def _walk(folder: Path, is_excluded: Callable[[Path], bool], seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # a link that leads back up
        return
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if _is_junk(entry.name):
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not is_excluded(entry):
            yield from _walk(entry, is_excluded, seen)


def _is_junk(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name in _JUNK_FOLDERS


def _unpack(path: Path, is_named: bool) -> list[InputFile]:
    whole = InputFile(path, partial(_open_file, path), is_named)
    with path.open("rb") as stream:
        if stream.read(4) != _ZIP_MAGIC:
            return [whole]
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile:
        if path.suffix.lower() != ".zip":
            return [whole]
        raise GpuledgerError(f"{whole} is a damaged zip archive. Copy it again.") from None
    # Spreadsheets and model checkpoints are zip files too, but hold nothing to read.
    if path.suffix.lower() in {".xlsx", ".docx", ".pptx", ".ods", ".pt", ".pth", ".ckpt", ".npz"}:
        return [whole]
    return [
        InputFile(
            PurePath(f"{path}/{name}"),
            partial(_open_member, path, name),
            is_named and len(names) == 1,
        )
        for name in names
        if not any(map(_is_junk, PurePath(name).parts))
    ]


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as member:
        yield member
