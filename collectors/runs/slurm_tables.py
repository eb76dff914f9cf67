"""The tables that Slurm's programs print: with separators, or aligned under a row of dashes."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gpuledger.collectors.parsing.layouts import Head, Layout, header_key, split_line
from gpuledger.collectors.parsing.reader import Reading

_TITLE_LINES = 12
_DASHES = re.compile(r"-+( -+)+ *")


@dataclass(frozen=True)
class AlignedLayout(Layout):
    spans: tuple[tuple[int, int], ...] = ()

    def split(self, line: str) -> list[str]:
        encoded = line.encode()  # Slurm pads cells to a number of bytes
        return [encoded[start:end].decode(errors="ignore").strip() for start, end in self.spans]

    def is_cut(self, position: int, cell: str) -> bool:
        """Slurm ends a cell that does not fit with a plus sign."""
        start, end = self.spans[position]
        return cell.endswith("+") and len(cell.encode()) >= end - start - 3

    def fits(self, line: str) -> bool:
        encoded = line.encode()
        return not any(encoded[end : end + 1].strip() for _, end in self.spans)


def aligned_layout(head: Head) -> AlignedLayout | None:
    for number, line in enumerate(head.lines[1:_TITLE_LINES], start=2):
        if _DASHES.fullmatch(line.lstrip()):
            spans = tuple(dashes.span() for dashes in re.finditer("-+", line))
            header = head.lines[number - 2]
            columns = tuple(header[start:end].strip() for start, end in spans)
            return AlignedLayout("delimited", columns, "", number, spans)
    return None


def layout_with(head: Head, signature: tuple[tuple[str, ...], ...]) -> Layout | None:
    """The layout that has each of these columns, in any of its spellings."""
    start = "".join(head.lines[:_TITLE_LINES]).lower()
    if not any(name.lower() in start for name in signature[0]):  # spares most files the search
        return None
    for layout in filter(None, (aligned_layout(head), *head.layouts_with_header())):
        if layout.container == "delimited" and all(layout.has(*names) for names in signature):
            return layout
    return None


def table_lines(reading: Reading, layout: Layout) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line number, text and cells. Blank lines and repeated headers are left out."""
    with reading.snapshot.path.open(encoding="utf-8") as text:
        for number, line in islice(enumerate(text, start=1), layout.lines_before_rows, None):
            line = line.rstrip("\n")
            if isinstance(layout, AlignedLayout):
                cells = layout.split(line)
            elif line.startswith('"') and len(layout.separator) == 1:  # a spreadsheet's quotes
                cells = next(csv.reader([line], delimiter=layout.separator))
            else:
                cells = list(split_line(line, layout.separator))
            is_header = [*map(header_key, cells)] == layout.keys or not line.strip("- ")
            if any(cells) and not is_header:
                yield number, line, cells
