"""Slurm's accounting records, as `sacct --parsable2` prints them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import product
from typing import TypeVar
from zoneinfo import ZoneInfo

from gpuledger.collectors.layouts import Head
from gpuledger.collectors.reader import Reader, Reading
from gpuledger.collectors.runs import slurm_values
from gpuledger.collectors.runs.sacct_records import split_records
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS

Parsed = TypeVar("Parsed")

_OUTCOMES = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "host_oom",  # the machine's memory; a CUDA OOM is a plain FAILED
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "PREEMPTED": "preempted",
    "REQUEUED": "preempted",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "RUNNING": "running",
    "SUSPENDED": "running",
    "COMPLETING": "running",
}
_HEADERS = {
    "id": ("JobID", "JobIDRaw"),
    "raw_id": ("JobIDRaw",),
    "gpus": ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES"),
    "elapsed": ("ElapsedRaw", "Elapsed"),
    "limit": ("Timelimit",),
    "limit_minutes": ("TimelimitRaw",),
    **{
        name: (name,)
        for name in (
            *("start", "end", "submit", "suspended", "state", "exit_code", "cluster"),
            *("user", "account", "partition", "job_name", "node_list"),
        )
    },
}
# A job that the controller lost stays RUNNING in the database for years.
_LONGEST_RUNNING = timedelta(days=90)
_PAST_TIME_LIMIT = timedelta(days=1)


class _Record:
    def __init__(
        self, reading: Reading, positions: dict[str, int], line: int, cells: list[str]
    ) -> None:
        self._reading, self._positions, self._line, self._cells = reading, positions, line, cells

    def text(self, name: str) -> str:
        return self._cells[self._positions[name]] if name in self._positions else ""

    def parse(self, name: str, parser: Callable[[str], Parsed]) -> Parsed:
        try:
            return parser(self.text(name))
        except ValueError as error:
            raise self.refusal(name, str(error)) from None

    def refusal(self, name: str, complaint: str) -> GpuledgerError:
        column = self._reading.layout.columns[self._positions[name]]
        return GpuledgerError(
            f"{self._reading.file}, line {self._line}, column {column}: "
            f"{self.text(name)[:60]!r} {complaint}. Correct the file or export it again."
        )


@dataclass
class _Job:
    row: Row
    nodes: tuple[str, ...]
    gpus: slurm_values.GpuAllocation
    is_stale: bool


def is_fixed_width_output(head: Head) -> bool:
    return head.first_line.split()[:1] == ["JobID"] and any(
        line.startswith("-----") for line in head.lines[:3]
    )


def is_headerless_output(head: Head) -> bool:
    has_tres = any(re.search(r"[|,](gres/gpu|cpu|billing)[=:]", line) for line in head.lines[:3])
    return has_tres and head.first_line.count("|") >= 3


def _read(reading: Reading) -> None:
    positions = {
        name: position
        for name, headers in _HEADERS.items()
        if (position := reading.layout.position(*headers)) is not None
    }
    jobs: list[_Job] = []
    latest_by_id: dict[tuple[str, str], _Job] = {}
    oddities: Counter[str] = Counter()
    refusal = None
    for line, cells in split_records(reading):
        if refusal:
            raise refusal
        record = _Record(reading, positions, line, cells)
        job_id, is_step, _ = record.text("id").partition(".")
        key = (record.text("cluster"), job_id)
        try:
            if is_step:
                _take_evidence_from_step(record, latest_by_id.get(key))
            elif job := _parse_job(reading, record, oddities):
                jobs.append(job)
                latest_by_id[key] = job
            reading.rows_read += 1
        except GpuledgerError as error:
            refusal = error
    if refusal:
        if not reading.snapshot.unterminated_last_line():
            raise refusal
        reading.skip_torn_line()

    reading.warnings += [f"{count:,} {oddity}" for oddity, count in oddities.items()]
    reading.rows[ATTEMPT_RECORDS] = [row for job in jobs for row in _rows_by_host(job)]
    if jobs and not reading.rows[ATTEMPT_RECORDS]:
        reading.warnings.append(
            "none of its jobs has a GPU. Slurm records GPUs only where slurm.conf has "
            "AccountingStorageTRES=gres/gpu."
        )
    elif jobs:
        reading.rows[SCHEDULER_WINDOWS] = _windows(reading, jobs)


def _take_evidence_from_step(step: _Record, job: _Job | None) -> None:
    """Steps repeat their job's GPUs and are never costed, but only a step may show the OOM."""
    if job and job.row["outcome"] == "failed" and step.text("state").startswith("OUT_OF_ME"):
        job.row["outcome"] = "host_oom"


def _parse_job(reading: Reading, record: _Record, oddities: Counter[str]) -> _Job | None:
    zone: tzinfo = ZoneInfo(reading.options.timezone) if reading.options.timezone else UTC
    starts, ends, submits = (
        record.parse(name, lambda text: slurm_values.parse_time(text, zone))
        for name in ("start", "end", "submit")
    )
    state = re.split(r"[ +]", record.text("state").upper())[0]
    if not starts or state == "PENDING":
        return None
    if not record.text("id"):
        raise record.refusal("id", "needs a value")
    if not reading.options.timezone and re.fullmatch(r".*:\d\d:\d\d", record.text("start")):
        reading.assumed_utc = True
    outcome = _OUTCOMES.get(state, "unknown" if ends else "running")
    if state not in (*_OUTCOMES, "", "RESIZING"):
        oddities[f"jobs have the state {state[:30]!r}, which is not known. Their hours count."] += 1
    started_at, ended_at = _span(record, starts, () if outcome == "running" else ends, oddities)
    longest = _longest_plausible(record)
    is_stale = outcome == "running" and ended_at is not None and ended_at - started_at > longest
    if is_stale:
        oddities["jobs still run long after their time limit, and were cut short."] += 1
        ended_at = started_at + longest
    row = {
        "origin": "slurm",
        "run_id": record.text("id"),
        "name": record.text("job_name") or None,
        "team": record.text("account") or None,
        "submitted_at": submits[0] if submits else None,
        "started_at": started_at,
        "ended_at": ended_at,
        "outcome": outcome,
        **{
            name: record.text(name) or None
            for name in ("cluster", "raw_id", "user", "partition", "exit_code")
        },
    }
    nodes = record.parse("node_list", slurm_values.expand_nodes)
    if record.text("node_list") == "None assigned":  # cancelled in the queue: it held nothing
        return _Job(row, (), slurm_values.GpuAllocation(0), is_stale)
    return _Job(row, nodes, record.parse("gpus", slurm_values.parse_gpus), is_stale)


def _span(
    record: _Record,
    starts: tuple[datetime, ...],
    ends: tuple[datetime, ...],
    oddities: Counter[str],
) -> tuple[datetime, datetime | None]:
    """Elapsed time settles the hour that clocks repeat, and ends a job that still runs."""
    elapsed_seconds = record.parse("elapsed", slurm_values.parse_duration_seconds)
    start, end = starts[0], ends[-1] if ends else None
    if elapsed_seconds is not None:
        # A suspended job keeps its GPUs, and Elapsed leaves that time out.
        suspended_seconds = record.parse("suspended", slurm_values.parse_duration_seconds) or 0
        held = timedelta(seconds=elapsed_seconds + suspended_seconds)
        if not ends:
            return start, start + held
        start, end = min(product(starts, ends), key=lambda pair: abs(pair[1] - pair[0] - held))
        if abs(end - start - held) == timedelta(hours=1):
            oddities["jobs cross a clock change, so the times are local. Give --timezone."] += 1
            end = start + held
    if end and end < start:
        raise record.refusal("end", "is before the start")
    return start, end


def _longest_plausible(record: _Record) -> timedelta:
    if record.text("limit_minutes").isdigit():
        limit_seconds = int(record.text("limit_minutes")[:9]) * 60
    else:
        limit_seconds = record.parse("limit", slurm_values.parse_duration_seconds) or 0
    if 0 < limit_seconds < _LONGEST_RUNNING.total_seconds():
        return timedelta(seconds=limit_seconds) + _PAST_TIME_LIMIT
    return _LONGEST_RUNNING


def _rows_by_host(job: _Job) -> list[Row]:
    """sacct gives the GPUs of all nodes together, so they are taken as evenly spread."""
    hosts: tuple[str | None, ...] = job.nodes or (None,)
    each, extra = divmod(job.gpus.count, len(hosts))
    return [
        {
            **job.row,
            "host": host,
            "gpu_count": each + (position < extra),
            "gpu_share": job.gpus.share,
            "gpu_model": job.gpus.model,
        }
        for position, host in enumerate(hosts)
        if each or position < extra
    ]


def _windows(reading: Reading, jobs: list[_Job]) -> list[Row]:
    """The time in which a GPU with no job listed was really free."""
    by_cluster = defaultdict(list)
    for job in jobs:
        by_cluster[job.row["cluster"]].append(job)
    owner = "user" if reading.layout.has("User") else "team"
    windows = []
    for cluster, members in by_cluster.items():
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
    signature=(_HEADERS["id"], ("Start",), ("End", *_HEADERS["elapsed"]), _HEADERS["gpus"]),
    read=_read,
)
READERS = (READER,)
