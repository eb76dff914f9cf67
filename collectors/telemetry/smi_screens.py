"""The tables that `nvidia-smi` and `nvidia-smi dmon` print, saved over time.

Each is rewritten as a CSV log, which `nvidia_smi` then reads.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.telemetry import nvidia_smi
from gpuledger.models.errors import GpuledgerError

# None stands for a reading that cannot be used.
_Rows = Iterator[Sequence[str | None] | None]

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_SCREEN_TIME = re.compile(rf"\w{{3}} ({'|'.join(_MONTHS)}) +(\d\d?) (\d\d:\d\d:\d\d) (\d{{4}})$")
_BANNER = re.compile(r"\| +NVIDIA-SMI +\d")
_GPU = re.compile(
    r"\| *(\d{1,4})\.? +(\S[^|]{0,80}?)(?:\.\.\.)? +(?:On|Off|N/A|TCC|WDDM|MCDM|ERR!) *"
    r"\| *[\dA-Fa-f]+:[\dA-Fa-f]+:"
)
_POWER = re.compile(r"(?<!\d)(\d{1,6})W +/")
_MEMORY = re.compile(r"(?<!\d)(\d{1,9})Mi?B +/ +(\d{1,9})Mi?B")
_UTILISATION = re.compile(r" *(?:(\d+)%|N/A|ERR!)")
_SCREEN_COLUMNS = (
    *("timestamp", "index", "name", "power.draw"),
    *("memory.used", "memory.total", "utilization.gpu"),
)
# A shell loop may print the date and a rule with each screen. A job's log has more to say.
_OTHER_LINES_PER_SCREEN = 5
# A job may print a screen at its start and its end, and one for each node. A loop prints more.
_LEAST_TIMES_OF_A_LOOP = 5
_JOB_OUTPUT = re.compile(r"Traceback|\wError\b|(?i:loss\b|\bepoch\W{1,3}\d{1,5}\b)")

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DMON_COLUMNS = {
    "gpu": "index",
    "sm": "utilization.gpu",
    "mem": "utilization.memory",
    "pwr": "power.draw",
    "fb": "memory.used",
}


def _is_screen_log(head: Head) -> bool:
    if b"NVIDIA-SMI" not in head.start.replace(b"\0", b"") or is_watch_output(head):
        return False
    lines = [text for line in head.lines if (text := line.strip())]
    screens = sum(bool(_BANNER.search(line)) for line in lines)
    others = [line for line in lines if line[0] not in "|+" and not _SCREEN_TIME.search(line)]
    if not screens or any(_JOB_OUTPUT.search(line) for line in others):
        return False
    times = {found[0] for line in lines if (found := _SCREEN_TIME.search(line[-40:]))}
    is_loop = min(screens, len(times)) >= _LEAST_TIMES_OF_A_LOOP
    is_alone = len(others) <= _OTHER_LINES_PER_SCREEN * screens - 2
    is_named_for_a_job = re.search(r"\d{3}.*\.(?:out|err)(?:\.gz)?$", head.file.path.name)
    return is_loop or (is_alone and not is_named_for_a_job)


def is_watch_output(head: Head) -> bool:
    """`watch` moves the cursor, and redraws only the characters that changed."""
    start = head.start[:1000]
    return b"s: nvidia-smi" in start and bool(re.search(rb"\x1b\[\d+(?:;\d+H|d)", start))


def _screen_rows(lines: Iterable[str]) -> _Rows:
    """A GPU has two lines: its index and name, then its readings."""
    printed_at = screen_at = gpu = None
    for line in filter(None, map(str.strip, lines)):
        if gpu:
            yield _screen_row(screen_at, gpu, line.split("|"))
        gpu = _GPU.match(line)
        if found := _SCREEN_TIME.search(line[-40:]):
            month, day, time, year = found.groups()
            printed_at = f"{year}-{_MONTHS.index(month) + 1:02}-{day:0>2} {time}"
        elif _BANNER.search(line):
            printed_at, screen_at = None, printed_at
    if gpu:
        yield None


def _screen_row(at: str | None, gpu: re.Match[str], cells: list[str]) -> list[str | None] | None:
    util = _UTILISATION.match(cells[3]) if len(cells) >= 5 else None
    if not (at and util):
        return None
    power, memory = _POWER.search(cells[1]), _MEMORY.search(cells[2])
    used, total = memory.groups() if memory else (None, None)
    return [at, gpu[1], gpu[2], power[1] if power else None, used, total, util[1]]


def _dmon_header(line: str) -> list[str] | None:
    text = " ".join(_dmon_cells(line)).lower() if "#" in line else ""
    names = text[1:].split() if text.startswith("#") else []
    return names if {"gpu", "sm"} <= set(names) and "pid" not in names else None


def _dmon_cells(line: str) -> list[str]:
    return _COLOUR.sub("", line).replace(",", " ").split()


def dmon_columns(head: Head) -> list[str]:
    return next(filter(None, map(_dmon_header, head.lines[:12])), [])


def _dmon_rows(lines: Iterable[str]) -> _Rows:
    """The header comes again now and then, and changes if dmon is started with other options."""
    names: list[str] = []
    for line in lines:
        names = _dmon_header(line) or names
        cells = _dmon_cells(line)
        if not cells or cells[0].startswith("#") or not (names or cells[0].isdigit()):
            continue
        row = dict(zip(names, cells, strict=False))
        day = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", row.get("date", ""))
        is_torn = not line.endswith(("\n", " ")) and any(n in _DMON_COLUMNS for n in names[-1:])
        if not day or len(cells) != len(names) or "time" not in row or is_torn:
            yield None
            continue
        values = (row.get(name) for name in _DMON_COLUMNS)
        yield [
            f"{'-'.join(day.groups())} {row['time']}",
            *(v if v != "-" else None for v in values),
        ]


def _read(
    rows_of: Callable[[Iterable[str]], _Rows], columns: tuple[str, ...], reading: Reading
) -> None:
    path = reading.snapshot.path.with_suffix(".csv")
    written = unusable = 0
    with (
        reading.snapshot.path.open(encoding="utf-8") as text,
        path.open("w", encoding="utf-8", newline="") as table,
    ):
        writer = csv.writer(table, lineterminator="\n")
        for row in rows_of(text):
            if row:
                writer.writerow(row)
            written, unusable = written + bool(row), unusable + (not row)
    if unusable and not written:
        raise GpuledgerError(
            f"{reading.file} has no whole reading with a date. Keep the date that nvidia-smi "
            "prints above each screen, or give dmon `-o DT`."
        )
    if unusable:
        reading.skip_rows(unusable, f"{unusable:,} readings that are cut off or have no date")
    if written:
        reading.snapshot = replace(
            reading.snapshot, path=path, is_cut_short=False, line_name="reading"
        )
        reading.layout = Layout("delimited", columns, ",")
        reading.options = replace(reading.options, decimal_mark="point")
        nvidia_smi.read_readings(reading, nvidia_smi.FIELDS, has_quotes=True)


def _reader(label: str, sniffs: Callable[[Head], bool], read: Callable[[Reading], None]) -> Reader:
    return Reader(
        "nvidia_smi",
        label,
        signature=(),
        read=read,
        subject=nvidia_smi.host_of,
        options=("host", "timezone", "repeated_hour"),
        survives_truncation=True,
        sniffs=sniffs,
    )


READERS = (
    _reader("nvidia-smi screen log", _is_screen_log, partial(_read, _screen_rows, _SCREEN_COLUMNS)),
    _reader(
        "nvidia-smi dmon log",
        lambda head: {"date", "time"} <= set(dmon_columns(head)),
        partial(_read, _dmon_rows, ("timestamp", *_DMON_COLUMNS.values())),
    ),
)
