"""Slurm's accounting records, as `sacct --parsable2` prints them."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from zoneinfo import ZoneInfo

from gpuledger.collectors.parsing.cell_times import iso_spellings
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.runs.sacct_records import split_records
from gpuledger.collectors.runs.slurm_jobs import HEADERS, SlurmJobs
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS

_PREVIEW_RECORDS = 200
_AS_SACCT_WRITES = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\S+|\d{9,10}|\D*|0")
NO_GPUS_WARNING = (
    "none of its jobs has a GPU. Slurm records GPUs only where slurm.conf has "
    "AccountingStorageTRES=gres/gpu."
)


def is_fixed_width_output(head: Head) -> bool:
    return head.first_line.split()[:1] == ["JobID"] and any(
        line.startswith("-----") for line in head.lines[:3]
    )


def is_headerless_output(head: Head) -> bool:
    has_tres = any(re.search(r"[|,](gres/gpu|cpu|billing)[=:]", line) for line in head.lines[:3])
    return has_tres and head.first_line.count("|") >= 3


@contextmanager
def without_cycle_search() -> Iterator[None]:
    """Pauses the garbage collector: jobs have no cycles, and it takes a fifth of a large read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_cycle_search()
def _read(reading: Reading) -> None:
    timezone = reading.options.timezone
    jobs = SlurmJobs(
        reading.layout, ZoneInfo(timezone) if timezone else None, reading.options.repeated_hour
    )
    file_name = str(reading.file)
    refusal = None
    for line, cells in _with_iso_times(reading):
        if refusal:
            raise refusal
        try:
            jobs.add(f"{file_name}, line {line}", cells)
            reading.rows_read += 1
        except GpuledgerError as error:
            refusal = error
    if refusal:
        if not reading.snapshot.unterminated_last_line():
            raise refusal
        reading.skip_torn_line()
    reading.assumed_utc = jobs.has_local_times and not timezone
    keep_jobs(reading, jobs)


def _with_iso_times(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    """A spreadsheet saves times its own way. The first records show whether one did."""
    positions = {reading.layout.position(name) for name in ("Submit", "Start", "End")}
    columns = [position for position in positions if position is not None]

    def odd_times(limit: int | None) -> set[str]:
        records = islice(split_records(replace(reading, warnings=[])), limit)
        times = {cells[column] for _, cells in records for column in columns}
        return {time for time in times if not _AS_SACCT_WRITES.fullmatch(time)}

    spellings = iso_spellings(reading, odd_times(None)) if odd_times(_PREVIEW_RECORDS) else {}
    for line, cells in split_records(reading):
        for column in columns if spellings else ():
            cells[column] = spellings.get(cells[column], cells[column])
        yield line, cells


def keep_jobs(reading: Reading, jobs: SlurmJobs) -> None:
    reading.rows[ATTEMPT_RECORDS] = jobs.attempt_records()
    reading.warnings += jobs.warnings
    if reading.rows[ATTEMPT_RECORDS]:
        reading.rows[SCHEDULER_WINDOWS] = _windows(reading, jobs)
    elif jobs.jobs:
        reading.warnings.append(NO_GPUS_WARNING)


def _windows(reading: Reading, jobs: SlurmJobs) -> list[Row]:
    """The spans that the export covers, in which a GPU with no job listed was really free."""
    owner = "user" if any(job.row["user"] for job in jobs.jobs) else "team"
    windows = []
    for cluster, members in jobs.by_cluster().items():
        if len({job.row[owner] for job in members}) < 2:
            reading.warnings.append(
                "it may list only one user's jobs, so the time between them is not called idle. "
                "Export everyone's with `sacct --allusers`, with the User column."
            )
            continue
        rows = [job.row for job in members if not job.is_stale]
        if ends := [row["ended_at"] for row in rows if row["ended_at"]]:
            latest = max(*ends, *(row["started_at"] for row in rows))
            windows.append({"cluster": cluster, "started_at": min(ends), "ended_at": latest})
    return windows


READER = Reader(
    "sacct",
    "sacct export",
    signature=(HEADERS["id"], ("Start",), ("End", *HEADERS["elapsed"]), HEADERS["gpus"]),
    read=_read,
)
READERS = (READER,)
