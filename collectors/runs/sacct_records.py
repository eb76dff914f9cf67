"""Splits sacct's parsable output into records. It escapes neither separators nor line breaks."""

import csv
from collections.abc import Iterator

from gpuledger.collectors.parsing.layouts import header_key
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.errors import GpuledgerError

_FREE_TEXT = ("SubmitLine", "JobName", "Comment", "AdminComment", "Constraints", "WorkDir")
_MAX_LINES_PER_RECORD = 200


def split_records(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and cells."""
    layout = reading.layout
    is_torn = reading.snapshot.unterminated_last_line() is not None
    free_text = layout.position(*_FREE_TEXT)
    header_start = layout.keys[:3]
    for line, cells, is_last in _join_lines(reading):
        if not cells[0].isdigit() and [header_key(cell) for cell in cells[:3]] == header_start:
            continue
        if is_last and is_torn and len(cells) < len(layout.columns):
            reading.skip_torn_line()
        else:
            yield line, _fit_to_header(reading, line, cells, free_text)


def _fit_to_header(
    reading: Reading, line: int, cells: list[str], free_text: int | None
) -> list[str]:
    """Extra cells are taken to come from separators inside the column at `free_text`."""
    layout = reading.layout
    width = len(layout.columns)
    if len(cells) == width + 1 and not cells[-1]:  # -p ends each line with a separator
        cells = cells[:-1]
    if len(cells) > width and free_text is not None:
        end = free_text + len(cells) - width + 1
        text = layout.separator.join(cells[free_text:end])
        cells = [*cells[:free_text], text, *cells[end:]]
    if len(cells) != width:
        raise GpuledgerError(
            f"{reading.file}, line {line}: it has {len(cells)} cells where there should be "
            f"{width}. Export it again with `sacct --parsable2`, with JobName last."
        )
    return cells


def _join_lines(reading: Reading) -> Iterator[tuple[int, list[str], bool]]:
    """Each record's line number and cells, and whether it is the last."""
    layout = reading.layout
    width = len(layout.columns)
    free_text = {layout.position(name) for name in _FREE_TEXT}
    torn = reading.snapshot.unterminated_last_line()
    start, record = 0, list[str]()
    for number, cells in _split_lines(reading):
        # A record that stops inside free text goes on in the next line.
        is_open = len(record) < width and len(record) - 1 in free_text
        if is_open and len(cells) < width and number - start < _MAX_LINES_PER_RECORD:
            record = [*record[:-1], f"{record[-1]}\n{cells[0]}", *cells[1:]]
        elif len(cells) == 1 and record and not cells[0][:1].isdigit():
            continue  # more of a name that was the last cell, or a message of sacct's own
        elif len(cells) == 1 and width - 1 in free_text and not (torn and torn[1] == cells[0]):
            continue  # such a name may go on with a digit, as a job id begins
        elif any(cells) and not cells[0].startswith("sacct:"):
            if record:
                yield start, record, False
            start, record = number, cells
    if record:
        yield start, record, True


def _split_lines(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    layout = reading.layout
    separator, lines_before_rows = layout.separator, layout.lines_before_rows
    with reading.snapshot.path.open(encoding="utf-8") as text:
        for number, line in enumerate(text, start=1):
            if number <= lines_before_rows:
                continue
            line = line.rstrip("\n")
            if len(separator) == 1 and (separator != "|" or line[:1] == '"'):
                cells = next(csv.reader([line], delimiter=separator), [])  # a spreadsheet's
            else:
                cells = line.split(separator)
            yield number, list(map(str.strip, cells)) or [""]
