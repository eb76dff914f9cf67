"""Turns a file, however it was encoded, into UTF-8 text with plain line ends."""

import codecs
import hashlib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuledger.collectors.parsing.encoding import encoding_of
from gpuledger.collectors.parsing.files import READ_ERRORS, InputFile
from gpuledger.collectors.parsing.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from gpuledger.models.errors import GpuledgerError

SnapshotForm = Literal["bytes", "text", "table", "document"]

_CHUNK_BYTES = 1 << 20
_NOT_ASCII = bytes(range(128, 256))
_WIDE_TEXT = re.compile(rb"(?:[ -~]\0){4}")


@dataclass
class Decoding:
    """How a text was read."""

    encoding: str | None = None
    """None while it is plain ASCII."""
    lost_characters: int = 0
    is_unmarked_utf16: bool = False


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
    decoding: Decoding = field(default_factory=Decoding)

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


def decode_head(head: bytes, encoding: str | None = None) -> str:
    return "".join(decode_chunks([head], Decoding(encoding)))


def text_of(file: InputFile) -> Iterator[str]:
    """In pieces, as far as a compressed file goes."""
    with suppress(EOFError):
        yield from decode_chunks(_chunks(file, _CHUNK_BYTES))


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
    chunks, decoding = _chunks(file, _CHUNK_BYTES), Decoding(file.encoding)
    if form != "bytes":
        chunks = map(str.encode, decode_chunks(chunks, decoding))
    destination.unlink(missing_ok=True)  # ext4 would flush a file that is overwritten in place
    with destination.open("wb") as copy:
        try:
            for chunk in chunks:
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
    return Snapshot(destination, digest.hexdigest(), is_cut_short, is_ascii, decoding=decoding)


def decode_chunks(chunks: Iterable[bytes], decoding: Decoding | None = None) -> Iterator[str]:
    """Unless the encoding is given, the first block that is not plain ASCII decides it."""
    decoding, decoder, is_first = decoding or Decoding(), None, True
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for block, is_last in _blocks(chunks):
        if is_first and block and not decoding.encoding:
            is_marked = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            decoding.is_unmarked_utf16 = not is_marked and bool(_WIDE_TEXT.search(block[:200]))
            is_first = False
        if decoder is None and (decoding.encoding or not block.isascii()):
            decoding.encoding = decoding.encoding or encoding_of(block)
            decoder = codecs.getincrementaldecoder(decoding.encoding)("replace")
        try:
            text = decoder.decode(block, is_last) if decoder else block.decode("ascii")
        except UnicodeError:  # UTF-16 and UTF-32 refuse text that has no byte-order mark
            raise GpuledgerError(
                f"A file is not in {decoding.encoding}, or has no byte-order mark. Give --encoding "
                "with the order, such as utf-16-le."
            ) from None
        decoding.lost_characters += text.count("\ufffd")
        yield line_ends.decode(_tidy(text), is_last)


def doubt_about(decoding: Decoding, was_given: bool) -> str | None:
    """A warning, if the text may have been read wrongly."""
    name = {"cp1252": "Windows-1252", "utf_8": "UTF-8"}.get(decoding.encoding or "")
    if decoding.is_unmarked_utf16:
        return (
            "it looks like UTF-16 with no byte-order mark, of which only plain letters are read "
            "right. Load it again with --encoding utf-16-le or utf-16-be."
        )
    if decoding.lost_characters:
        return (
            f"it was read as {name or decoding.encoding}, which some of its bytes are not. They "
            "became \ufffd. Load it again with another --encoding, or save it in one encoding."
        )
    if decoding.encoding == "cp1252" and not was_given:
        return (
            f"it is not UTF-8, and was read as {name}. If names look wrong, load it again with "
            "--encoding, such as shift_jis, or utf-8 if only a few bytes are bad."
        )
    return None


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
