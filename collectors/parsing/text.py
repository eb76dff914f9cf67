"""Turns a file, however it was encoded, into UTF-8 text with plain line ends."""

import codecs
import hashlib
import io
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuledger.collectors.parsing.encoding import encoding_of
from gpuledger.collectors.parsing.files import READ_ERRORS, InputFile
from gpuledger.collectors.parsing.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from gpuledger.models.errors import GpuledgerError

SnapshotForm = Literal["bytes", "text", "table", "document"]

_CHUNK_BYTES = 1 << 20
_NOT_ASCII = bytes(range(128, 256))


@dataclass(frozen=True)
class Snapshot:
    """A private copy of a file, so that a logger cannot change it while it is being read."""

    path: Path
    sha256: str
    is_cut_short: bool
    """The compressed stream ended early."""
    is_ascii: bool
    line_name: str = "line"
    """What messages call its lines. They are records if a JSON document was rewritten."""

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
    return "".join(decode_chunks([head]))


def take_snapshot(
    file: InputFile,
    destination: Path,
    form: SnapshotForm,
    companions: Sequence[InputFile] = (),
) -> Snapshot:
    """Limits a table's line length and a document's size, since readers hold those in memory."""
    digest = hashlib.sha256()
    for companion in companions:  # so that the file is read again when one of them changes
        with suppress(EOFError):
            for chunk in _chunks(companion, _CHUNK_BYTES):
                digest.update(chunk)
    is_cut_short, is_ascii, line_bytes = False, form != "bytes", 0
    chunks = _chunks(file, _CHUNK_BYTES)
    with destination.open("wb") as copy:
        try:
            for chunk in chunks if form == "bytes" else map(str.encode, decode_chunks(chunks)):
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


def decode_chunks(chunks: Iterable[bytes]) -> Iterator[str]:
    """The first block that is not plain ASCII decides the encoding of the rest."""
    decoder = None
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for block, is_last in _blocks(chunks):
        if decoder is None and not block.isascii():
            decoder = codecs.getincrementaldecoder(encoding_of(block))("replace")
        text = decoder.decode(block, is_last) if decoder else block.decode("ascii")
        yield line_ends.decode(_tidy(text), is_last)


def _blocks(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Cuts at line ends, or in a very long line after an ASCII byte, so no UTF-8 character is
    split. Each block comes with whether it is the last."""
    rest = b""
    try:
        for chunk in chunks:
            rest += chunk
            end = rest.rfind(b"\n") + 1
            if len(rest) - end >= _CHUNK_BYTES:
                end = len(rest.rstrip(_NOT_ASCII)) or len(rest)
            yield rest[:end], False
            rest = rest[end:]
    except EOFError:
        yield rest, True
        raise
    yield rest, True


def _tidy(text: str) -> str:
    """Removes NULs (left by a crash), byte-order marks (from joined files) and no-break spaces
    (from pasting), and joins accents to their letters, which macOS may store apart."""
    if text.isascii() and "\0" not in text:
        return text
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
