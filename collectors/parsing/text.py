"""Turns a file, however it was encoded, into UTF-8 text with plain line ends."""

import codecs
import hashlib
import io
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from gpuledger.collectors.parsing.files import READ_ERRORS, InputFile
from gpuledger.collectors.parsing.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from gpuledger.models.errors import GpuledgerError

SnapshotForm = Literal["bytes", "text", "table", "document"]

_CHUNK_BYTES = 1 << 20
_WINDOWS_FALLBACK = "gpuledger_windows_1252"


def _decode_as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS_FALLBACK, _decode_as_windows)


@dataclass(frozen=True)
class Snapshot:
    """A private copy, which a logger that is still writing cannot change under the reader."""

    path: Path
    sha256: str
    is_cut_short: bool
    """The compressed stream ended early."""
    is_ascii: bool

    def unterminated_last_line(self) -> tuple[list[str], str] | None:
        """The last line and a few before it, if it has no line end."""
        with self.path.open("rb") as stream:
            stream.seek(max(0, self.path.stat().st_size - _CHUNK_BYTES))
            *earlier, last = stream.read().decode(errors="replace").rsplit("\n", 20)
        return (earlier, last) if last.strip() else None


def read_head(file: InputFile, size_bytes: int) -> bytes:
    head = bytearray()
    try:
        for chunk in _chunks(file, size_bytes):
            head += chunk
            if len(head) >= size_bytes:
                break
    except EOFError:
        if not head:
            raise GpuledgerError(f"{file} is cut short, with nothing in it to read.") from None
    return bytes(head)


def decode_head(head: bytes) -> str:
    return _tidy(_decoder(head).decode(head))


def take_snapshot(
    file: InputFile,
    destination: Path,
    form: SnapshotForm,
    companions: Sequence[InputFile] = (),
) -> Snapshot:
    """A table is held in memory a line at a time, and a document whole, so those have limits."""
    digest = hashlib.sha256()
    for companion in companions:  # so that the file is read again when one of them changes
        with suppress(EOFError):
            for chunk in _chunks(companion, _CHUNK_BYTES):
                digest.update(chunk)
    is_cut_short, is_ascii, line_bytes = False, form != "bytes", 0
    chunks = _chunks(file, _CHUNK_BYTES)
    with destination.open("wb") as copy:
        try:
            for chunk in chunks if form == "bytes" else _as_utf8(chunks):
                digest.update(chunk)
                copy.write(chunk)
                is_ascii = is_ascii and chunk.isascii()
                first_end, last_end = chunk.find(b"\n"), chunk.rfind(b"\n")
                line_bytes += len(chunk) if first_end < 0 else first_end
                if form == "table" and line_bytes >= MAX_LINE_BYTES:
                    raise GpuledgerError(
                        f"{file} has a line of over {MAX_LINE_BYTES >> 20} MiB, which no export "
                        "has. Check that it is not damaged."
                    )
                if form == "document" and copy.tell() > MAX_DOCUMENT_BYTES:
                    raise GpuledgerError(
                        f"{file} is over {MAX_DOCUMENT_BYTES >> 30} GiB, and its format is read "
                        "whole. Export it in parts."
                    )
                if last_end >= 0:
                    line_bytes = len(chunk) - last_end
        except EOFError:
            is_cut_short = True
    return Snapshot(destination, digest.hexdigest(), is_cut_short, is_ascii)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    decoder, is_utf8 = _decoder(first), _encoding(first) == "utf-8-sig"
    try:
        for chunk in chain([first], chunks):
            is_as_wanted = is_utf8 and _is_plain(chunk) and decoder.getstate()[0] == b""
            # The decoder may also be holding back a carriage return.
            if is_as_wanted and not decoder.getstate()[1] & 1:
                yield chunk
            else:
                yield _tidy(decoder.decode(chunk)).encode()
    except EOFError:
        yield decoder.decode(b"", final=True).encode()
        raise
    yield decoder.decode(b"", final=True).encode()


def _is_plain(chunk: bytes) -> bool:
    return chunk.isascii() and b"\r" not in chunk and b"\0" not in chunk


def _tidy(text: str) -> str:
    """A crash leaves runs of NULs in a log, pasted text brings no-break spaces, files that were
    joined have a byte-order mark each, and macOS may store an accent apart from its letter."""
    text = text.replace("\0", "").replace("\xa0", " ").replace("\ufeff", "")
    return unicodedata.normalize("NFC", text)


def _chunks(file: InputFile, size_bytes: int) -> Iterator[bytes]:
    try:
        with file.open() as stream:
            # `read` would discard what it had decompressed when a gzip stream ends early.
            while chunk := stream.read1(size_bytes):  # type: ignore[attr-defined]
                yield chunk
    except EOFError:
        raise
    except READ_ERRORS as error:
        raise GpuledgerError(f"Cannot read {file}: {error}. Copy it again.") from None


def _encoding(head: bytes) -> str:
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if head[0:8:2].strip(b"\0") and head[1:8:2] == b"\0" * 4:
        return "utf-16-le"
    if head[1:8:2].strip(b"\0") and head[0:8:2] == b"\0" * 4:
        return "utf-16-be"
    return "utf-8-sig"


def _decoder(head: bytes) -> io.IncrementalNewlineDecoder:
    encoding = _encoding(head)
    errors = _WINDOWS_FALLBACK if encoding == "utf-8-sig" else "replace"
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
