"""What the readers of GPU samples share."""

import re
from collections.abc import Sequence
from datetime import UTC

from gpuledger.collectors.parsing.cells import Cells, Field
from gpuledger.collectors.parsing.limits import FIRST_TIME, LAST_TIME
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.errors import GpuledgerError

MAX_GPU_INDEX = 1023
MEMORY_LIMITS_MIB = (0, 1e7)
POWER_LIMITS_W = (0, 1e4)
FIRST_SECOND = FIRST_TIME.replace(tzinfo=UTC).timestamp()
LAST_SECOND = LAST_TIME.replace(tzinfo=UTC).timestamp()

NON_VALUES = ("N/A", "NA", "NaN", "nan", "NULL", "null", "None", "ERR!")
# nvidia-smi puts every non-value in brackets: [N/A], [Not Supported], [GPU is lost].
_BLANK = f"{{0}} like '[%]' or {{0}} in {NON_VALUES}"


def read_sample_cells(reading: Reading, fields: Sequence[Field], has_quotes: bool = True) -> Cells:
    """Logs are cut off and garbled in ordinary use, so bad rows are skipped and counted."""
    drop_torn_line(reading)
    series = [field.name for field in fields if field.kind in ("text", "count")]
    cells = Cells(reading, fields, blank=_BLANK, has_quotes=has_quotes, series=series)
    cells.skip_bad_rows()
    if reading.rows_skipped > 1 and not reading.rows_read:
        raise GpuledgerError(
            f"{reading.file} has no readable row: {reading.warnings[-1]} If it has no header, "
            "check the order of --columns."
        )
    return cells


def warn_of_ratio(reading: Reading, cells: Cells) -> None:
    if cells.count("util_pct > 0 and util_pct < 1") and not cells.count("util_pct > 1"):
        reading.warnings.append(
            "util_pct never passes 1. It must run from 0 to 100; as a ratio, every GPU looks idle."
        )


def drop_torn_line(reading: Reading) -> None:
    """Drops an unterminated last line: cut inside a number, it would parse as a smaller one."""
    if reading.layout.container != "delimited":
        return
    ending = reading.snapshot.unterminated_last_line()
    if ending is None:
        return
    separator = reading.layout.separator
    *cells, last = ending[1].split(separator)
    alike = [line for line in ending[0] if line.count(separator) == len(cells)]
    previous, last = alike[-1].rpartition(separator)[2].strip() if alike else "", last.strip()
    unit = re.search(r"\d ?([A-Za-z%]+)$", previous)
    if unit:
        is_whole = last.endswith((unit[1], "]"))
    else:
        is_whole = len(last) >= len(previous) or not re.fullmatch(r"[\d.,]+", previous)
    has_all_cells = len(cells) + 1 >= len(reading.layout.columns)
    if is_whole and has_all_cells and not reading.snapshot.is_cut_short:
        return
    with reading.snapshot.path.open("r+b") as copy:
        copy.truncate(reading.snapshot.path.stat().st_size - len(ending[1].encode()))
    reading.skip_torn_line()
