"""Splits sacct's parsable output into records. It escapes neither separators nor line breaks."""

import csv
from collections.abc import Iterator

from gpuledger.collectors.layouts import header_key
from gpuledger.collectors.reader import Reading
from gpuledger.models.errors import GpuledgerError

_FREE_TEXT = ("SubmitLine", "JobName", "Comment", "AdminComment", "Constraints", "WorkDir")
_MAX_LINES_PER_RECORD = 200


def split_records(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and cells."""
    layout = reading.layout
    is_torn = reading.snapshot.unterminated_last_line() is not None
    pending: list[tuple[int, list[str]]] = []
    for line, cells in _join_lines(reading):
        yield from _whole(reading, pending)
        if [header_key(cell) for cell in cells[:3]] != layout.keys[:3]:
            pending = [(line, cells)]
        else:
            pending = []
    if pending and is_torn and len(pending[0][1]) < len(layout.columns):
        skip_torn_line(reading)
    else:
        yield from _whole(reading, pending)


def skip_torn_line(reading: Reading) -> None:
    reading.rows_skipped += 1
    reading.warnings.append("skipped 1 torn last line.")


def _whole(
    reading: Reading, records: list[tuple[int, list[str]]]
) -> Iterator[tuple[int, list[str]]]:
    layout = reading.layout
    width = len(layout.columns)
    for line, cells in records:
        if len(cells) == width + 1 and not cells[-1]:  # -p ends each line with a separator
            cells = cells[:-1]
        free_text = layout.position(*_FREE_TEXT)
        if len(cells) > width and free_text is not None:
            end = free_text + len(cells) - width + 1
            text = layout.separator.join(cells[free_text:end])
            cells = [*cells[:free_text], text, *cells[end:]]
        if len(cells) != width:
            raise GpuledgerError(
                f"{reading.file}, line {line}: it has {len(cells)} cells where there should be "
                f"{width}. Export it again with `sacct --parsable2`, with JobName last."
            )
        yield line, cells


def _join_lines(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    layout = reading.layout
    width = len(layout.columns)
    free_text = {layout.position(name) for name in _FREE_TEXT}
    start, record = 0, list[str]()
    for number, cells in _split_lines(reading):
        # A record that stops inside free text goes on in the next line.
        is_open = len(record) < width and len(record) - 1 in free_text
        if is_open and len(cells) < width and number - start < _MAX_LINES_PER_RECORD:
            record = [*record[:-1], f"{record[-1]}\n{cells[0]}", *cells[1:]]
        elif len(cells) == 1 and record and not cells[0][:1].isdigit():
            continue  # more of a name that was the last cell, or a message of sacct's own
        elif any(cells) and not cells[0].startswith("sacct:"):
            if record:
                yield start, record
            start, record = number, cells
    if record:
        yield start, record


def _split_lines(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    layout = reading.layout
    with reading.snapshot.path.open(encoding="utf-8") as text:
        for number, line in enumerate(text, start=1):
            if number <= layout.lines_before_rows:
                continue
            line = line.rstrip("\n")
            if len(layout.separator) == 1 and ("|" not in layout.separator or line[:1] == '"'):
                cells = next(csv.reader([line], delimiter=layout.separator), [])  # a spreadsheet's
            else:
                cells = line.split(layout.separator)
            yield number, [cell.strip() for cell in cells] or [""]
