"""W&B's binary run file: protobuf records in the block format of a LevelDB log.

The few fields that are needed are read by number, so that no wandb package is needed.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import IO

from gpuledger.collectors.runs.tracker_runs import from_epoch

MAGIC = b":W&B"

_FILE_HEADER_BYTES = 7
_BLOCK_BYTES = 32768
_CHUNK_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Message:
    """A protobuf message. A field that is absent, or of another type, has its default."""

    def __init__(self, data: bytes) -> None:
        self.numbers: dict[int, int] = {}
        self.fixed: dict[int, bytes] = {}
        self.parts: defaultdict[int, list[bytes]] = defaultdict(list)
        position = 0
        while position < len(data):
            tag, position = _varint(data, position)
            if tag & 7 == _VARINT:
                self.numbers[tag >> 3], position = _varint(data, position)
            elif tag & 7 == _LENGTH_DELIMITED:
                length, position = _varint(data, position)
                self.parts[tag >> 3].append(data[position : position + length])
                position += length
            else:
                length = _FIXED_BYTES.get(tag & 7, len(data))
                self.fixed[tag >> 3] = data[position : position + length]
                position += length

    def raw(self, number: int) -> bytes:
        return self.parts[number][-1] if self.parts.get(number) else b""

    def text(self, number: int) -> str:
        return self.raw(number).decode(errors="replace")

    def texts(self, number: int) -> list[str]:
        return [part.decode(errors="replace") for part in self.parts.get(number, ())]

    def integer(self, number: int) -> int:
        value = self.numbers.get(number, 0) % (1 << 64)
        return value - (1 << 64) if value >> 63 else value

    def messages(self, number: int) -> list["Message"]:
        return [Message(part) for part in self.parts.get(number, ())]

    def time(self, number: int) -> datetime | None:
        timestamp = Message(self.raw(number))
        return from_epoch(timestamp.integer(1) + timestamp.integer(2) / 1e9)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[position : position + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        position += 1
        if byte < 0x80:
            break
    return value, position


def read_records(stream: IO[bytes]) -> Iterator[Message | None]:
    """None stands for a torn or damaged stretch. Reading goes on at the next block."""
    pieces: list[bytes] = []
    position = _FILE_HEADER_BYTES
    while block := stream.read(_BLOCK_BYTES):
        while position + _CHUNK_HEADER.size <= len(block):
            checksum, length, kind = _CHUNK_HEADER.unpack_from(block, position)
            position += _CHUNK_HEADER.size + length
            chunk = block[position - length : position]
            if zlib.crc32(chunk, zlib.crc32(bytes([kind]))) != checksum:
                if checksum or length or kind:  # zeros are padding
                    yield None
                pieces = []
                break
            if kind in (_WHOLE, _FIRST):
                pieces = [chunk]
            elif pieces:
                pieces.append(chunk)
            if pieces and kind in (_WHOLE, _LAST):
                yield Message(b"".join(pieces))
                pieces = []
        position = 0
    if pieces:
        yield None
