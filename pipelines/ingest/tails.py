"""Lets the fast path read a log that has grown from where its last load ended."""

import shutil
from pathlib import Path

from gpuledger.collectors.parsing.limits import MAX_LINE_BYTES
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.database import Row

_TORN = "skipped 1 torn last line."


def earlier_part(earlier: Row, reading: Reading) -> Row | None:
    """The earlier load's row, cut back to its last whole line. None if all must be read again.

    A warning other than for skipped rows is about the file as a whole, and may no longer hold.
    """
    warnings = [each for each in earlier["warnings"] if each != _TORN]
    if (
        reading.layout.container != "delimited"
        or not earlier["size_bytes"]
        or earlier["size_bytes"] >= reading.snapshot.path.stat().st_size
        or not all(each.startswith("skipped") for each in warnings)
    ):
        return None
    with reading.snapshot.path.open("rb") as stream:
        start = stream.seek(max(0, earlier["size_bytes"] - MAX_LINE_BYTES))
        size_bytes = start + stream.read(earlier["size_bytes"] - start).rfind(b"\n") + 1
    was_torn = _TORN in earlier["warnings"]
    if not earlier["rows_read"] or (size_bytes < earlier["size_bytes"]) != was_torn:
        return None
    rows_skipped = earlier["rows_skipped"] - was_torn
    return {**earlier, "size_bytes": size_bytes, "rows_skipped": rows_skipped, "warnings": warnings}


def write_tail(reading: Reading, part: Row) -> Path:
    """A file of the header and the lines after `part`."""
    path = reading.snapshot.path.with_suffix(".tail")
    with reading.snapshot.path.open("rb") as whole, path.open("wb") as tail:
        tail.writelines(whole.readline() for _ in range(reading.layout.lines_before_rows))
        whole.seek(part["size_bytes"])
        shutil.copyfileobj(whole, tail)
    return path
