"""Finds the files under the paths that a user gave, looking inside gzip, zip and workbooks."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO, Any

from gpuledger.collectors.parsing import limits, workbooks
from gpuledger.models.errors import GpuledgerError

# What damaged, encrypted or unreadable files raise while they are read.
READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError)

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\x03\x04"
# Documents and model checkpoints are zip files too, but hold nothing to read.
_NOT_ARCHIVES = {".docx", ".pptx", ".ods", ".pt", ".pth", ".ckpt", ".npz"}
_MANY_MEMBERS = 100
_JUNK_FOLDERS = {"__MACOSX", "__pycache__", "node_modules"}
# What logrotate and its kin add after an extension: `.1`, `-20260302`, `.2026-03-02_13`, `.old`.
_ROTATION = re.compile(r"(\.[a-z]{2,7})((?:[-_.]\d[\dT:_-]*Z?|\.old|\.bak|\.gz|~)+)$", re.I)


@dataclass(frozen=True)
class InputFile:
    path: PurePath
    """Absolute. An archive's member continues the archive's path, as if that were a folder."""
    open_raw: Callable[[], AbstractContextManager[IO[bytes]]]
    is_named: bool = False
    """The user named this very file, and not a folder that holds it."""
    hint: str | None = None
    """Why it cannot be read, where that is known already."""
    packed_bytes: int | None = None
    """Its compressed size in its archive."""
    encoding: str | None = None
    """The encoding that the user named."""

    @classmethod
    def at(cls, path: Path, known_as: str | None = None) -> "InputFile":
        """A local file. A download is `known_as` its origin, such as `s3://bucket/key`."""
        return cls(PurePath(known_as or path), partial(_open_file, path))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed."""
        with io.BytesIO() if self.hint else self.open_raw() as raw:
            is_gzip = raw.read(2) == _GZIP_MAGIC
            raw.seek(0)
            yield io.BufferedReader(_Gunzipped(self, raw)) if is_gzip else raw

    def __str__(self) -> str:
        return shown(self.path)


def shown(path: PurePath | str) -> str:
    """A path as messages give it, on one line."""
    path = PurePath(path)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    text = re.sub(r"^(\w\w+):/", r"\1://", str(path))  # a path drops one slash of a URL
    return storable(text).replace("\n", "\\n")


def storable(text: str) -> str:
    """Python lets a name's bytes that are not UTF-8 through as surrogates, which DuckDB refuses."""
    return text.encode(errors="backslashreplace").decode()


def before_rotation(path: PurePath) -> PurePath:
    """`gpu.csv.1` and `gpu.csv-20260302.gz` were both `gpu.csv`."""
    name = _ROTATION.sub(r"\1", path.name)
    return path if name == path.name else path.with_name(name)


class _Gunzipped(io.RawIOBase):
    """Gzip does not declare its size, so the limit is checked while reading."""

    def __init__(self, file: InputFile, packed: IO[bytes]) -> None:
        self._file, self._packed = file, packed
        self._content = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(1 << 20):
            pass
        return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        chunk = self._content.read1(len(buffer))
        packed_bytes = min(self._packed.tell(), self._file.packed_bytes or self._packed.tell())
        _check_unpacked_size(self._file, self._content.tell(), packed_bytes)
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _check_unpacked_size(file: InputFile, size_bytes: int, packed_bytes: int) -> None:
    if size_bytes > limits.MAX_UNPACKED_BYTES:
        excess = f"{limits.MAX_UNPACKED_BYTES >> 30} GiB"
    elif size_bytes > max(limits.ANY_RATIO_UP_TO_BYTES, limits.MAX_PACKING_RATIO * packed_bytes):
        excess = f"{limits.MAX_PACKING_RATIO} times its size"
    else:
        return
    raise GpuledgerError(f"{file} unpacks to over {excess}. If that is right, unpack it first.")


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
    return name.startswith((".", "~$")) or name in _JUNK_FOLDERS


def _unpack(path: Path, is_named: bool) -> list[InputFile]:
    whole = InputFile(path, partial(_open_file, path), is_named)
    with path.open("rb") as stream:
        if stream.read(4) != _ZIP_MAGIC:
            return [whole]
    if path.suffix.lower() in _NOT_ARCHIVES:
        return [whole]
    try:
        with zipfile.ZipFile(path) as archive:
            if workbooks.is_workbook(archive):
                return _sheets(whole, path, archive)
            members = [member for member in archive.infolist() if not member.is_dir()]
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        if path.suffix.lower() != ".zip":
            return [replace(whole, hint="it is a damaged archive or workbook. Copy it again.")]
        raise GpuledgerError(f"{whole} is a damaged zip archive. Copy it again.") from None
    return _members(whole, path, members)


def _members(whole: InputFile, path: Path, members: list[zipfile.ZipInfo]) -> list[InputFile]:
    """Nothing is extracted, but a member's path matches it to manifests and to earlier loads."""
    size_bytes = path.stat().st_size
    _check_unpacked_size(whole, sum(member.file_size for member in members), size_bytes)
    # Opening an archive reads its whole list of members, so a long one is kept open.
    shared = zipfile.ZipFile(path) if len(members) > _MANY_MEMBERS else None
    files = []
    for member in members:
        name = PureWindowsPath(member.filename)  # which knows both kinds of slash
        if ".." in name.parts:
            raise GpuledgerError(
                f"{whole} has a member that leads out of it, {member.filename[:100]!r}. Pack it "
                "again from the folder that holds the files."
            )
        if any(map(_is_junk, name.parts)):
            continue
        file = InputFile(
            PurePath(f"{path}/{name.as_posix()}"),
            partial(shared.open, member) if shared else partial(_open_member, path, member),
            whole.is_named and len(members) == 1,
            packed_bytes=min(member.compress_size, size_bytes),
        )
        # Python unpacks the other methods with no bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            file = replace(file, hint="it is not packed by zip's usual method. Unpack it first.")
        files.append(file)
    return files


def _sheets(whole: InputFile, path: Path, archive: zipfile.ZipFile) -> list[InputFile]:
    """The first sheet gets the workbook's path, and the others get paths below it."""
    try:
        sheets = workbooks.sheets_of(path, archive)
    except ValueError as error:
        return [replace(whole, hint=str(error))]
    except READ_ERRORS:
        return [replace(whole, hint="it is a damaged workbook. Save it again, or as CSV.")]
    return [
        InputFile(
            path / re.sub(r"[/\\]|^\.", "_", name) if position else path,
            partial(io.BytesIO, content),
            whole.is_named and len(sheets) == 1,
        )
        for position, (name, content) in enumerate(sheets.items())
    ]


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


@contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        yield stream
