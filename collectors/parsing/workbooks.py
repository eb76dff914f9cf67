"""The sheets of an .xlsx workbook, as CSV."""

import re
import zipfile
from pathlib import Path

from gpuledger.collectors.parsing.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS

_PLACE = re.compile(rb"""\br\s*=\s*["']([A-Za-z]*)(\d+)["']""")


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return "xl/workbook.xml" in archive.namelist()


def sheets_of(path: Path, archive: zipfile.ZipFile) -> dict[str, bytes]:
    """The visible, non-empty sheets. Raises ValueError with the reason if there are none."""
    import fastexcel

    _check_size(archive)
    sheets = {}
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        for name in workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.height and sheet.width:
                sheets[name] = sheet.to_polars().write_csv(include_header=False).encode()
    except fastexcel.FastExcelError:
        raise ValueError("it is a damaged workbook. Save it again, or as CSV.") from None
    if not sheets:
        raise ValueError("the workbook is empty.")
    return sheets


def _check_size(archive: zipfile.ZipFile) -> None:
    """A sheet is held as a full grid, so one far-off cell would take gigabytes."""
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in archive.infolist()):
        raise zipfile.BadZipFile
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        raise ValueError(
            f"the workbook unpacks to over {MAX_WORKBOOK_BYTES >> 20} MiB. Save it as CSV."
        )
    for member in archive.infolist():
        rows, last_column = 0, b"A"
        for place in _PLACE.finditer(archive.read(member)):
            rows = max(rows, int(place[2][:12]))
            if (len(place[1]), place[1].upper()) > (len(last_column), last_column):
                last_column = place[1].upper()
        columns = sum((letter - 64) * 26**n for n, letter in enumerate(last_column[:9][::-1]))
        if rows * columns > MAX_WORKBOOK_CELLS:
            raise ValueError(f"a sheet spans over {MAX_WORKBOOK_CELLS:,} cells. Save it as CSV.")
