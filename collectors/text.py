"""Turns a file, however it was encoded, into UTF-8 text with plain line ends."""

import codecs
import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuledger.collectors.files import READ_ERRORS, InputFile
from gpuledger.models.errors import GpuledgerError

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
    file: InputFile, destination: Path, is_text: bool, companions: Sequence[InputFile] = ()
) -> Snapshot:
    digest = hashlib.sha256()
    for companion in companions:  # so that the file is read again when one of them changes
        with suppress(EOFError):
            for chunk in _chunks(companion, _CHUNK_BYTES):
                digest.update(chunk)
    decoder = None
    is_cut_short = is_utf8 = False
    is_ascii = is_text
    with destination.open("wb") as copy:

        def write(chunk: bytes) -> None:
            digest.update(chunk)
            copy.write(chunk)

        try:
            for chunk in _chunks(file, _CHUNK_BYTES):
                if is_text:
                    if decoder is None:
                        decoder, is_utf8 = _decoder(chunk), _encoding(chunk) == "utf-8-sig"
                    if not (is_utf8 and _is_plain(chunk) and decoder.getstate() == (b"", 0)):
                        chunk = _tidy(decoder.decode(chunk)).encode()
                        is_ascii &= chunk.isascii()
                write(chunk)
        except EOFError:
            is_cut_short = True
        if decoder:
            write(decoder.decode(b"", final=True).encode())
    return Snapshot(destination, digest.hexdigest(), is_cut_short, is_ascii)


def _is_plain(chunk: bytes) -> bool:
    return chunk.isascii() and b"\r" not in chunk and b"\0" not in chunk


def _tidy(text: str) -> str:
    """A crash leaves runs of NULs in a log, and pasted text brings no-break spaces."""
    return text.replace("\0", "").replace("\xa0", " ")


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
