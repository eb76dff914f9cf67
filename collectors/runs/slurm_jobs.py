"""Turns Slurm's job and step records, in the words of sacct's columns, into attempts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from gpuledger.collectors.parsing.layouts import Layout
from gpuledger.collectors.runs import slurm_summaries, slurm_values
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError

Parsed = TypeVar("Parsed")

_OUTCOMES = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "host_oom",  # the machine's memory; a CUDA OOM is a plain FAILED
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "PREEMPTED": "preempted",
    "REQUEUED": "requeued",  # by scontrol, often from the job itself once it has saved
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "RUNNING": "running",
    "SUSPENDED": "running",
    "COMPLETING": "running",
}
HEADERS = {
    "id": ("JobID", "JobIDRaw"),
    "raw_id": ("JobIDRaw",),
    "gpus": ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES"),
    "elapsed": ("ElapsedRaw", "Elapsed"),
    "limit": ("Timelimit",),
    "limit_minutes": ("TimelimitRaw",),
    "usage_total": ("TRESUsageInTot",),
    "usage_per_task": ("TRESUsageInAve", "TRESUsageInMax"),
    "tasks": ("NTasks",),
    **{
        name: (name,)
        for name in (
            *("start", "end", "submit", "suspended", "state", "exit_code", "cluster"),
            *("user", "account", "partition", "job_name", "node_list", "sluid", "admin_comment"),
            *("qos", "wckey", "comment"),
        )
    },
}
# A job that the controller lost stays RUNNING in the database for years.
_LONGEST_RUNNING = timedelta(days=90)
_HOUR = timedelta(hours=1)
_HAS_NO_ZONE = re.compile(r".*:\d\d:\d\d")
_WHICH_HOUR = (
    "Give --repeated-hour first or --repeated-hour second, or export with SLURM_TIME_FORMAT=%s"
)
_PAST_TIME_LIMIT = timedelta(days=1)
_WRAP_UP = timedelta(minutes=5)
_CTRL_C = ("130:0", "0:2")


@dataclass(slots=True)
class _Record:
    cells: dict[str, str]
    """By the names of `HEADERS`. A column that the export lacks is empty."""
    place: str
    headers: dict[str, str]

    def parse(self, name: str, parser: Callable[[str], Parsed]) -> Parsed:
        try:
            return parser(self.cells[name])
        except ValueError as error:
            raise self.refusal(name, str(error)) from None

    def refusal(
        self, name: str, complaint: str, remedy: str = " Correct the file or export it again."
    ) -> GpuledgerError:
        return GpuledgerError(
            f"{self.place}, column {self.headers[name]}: "
            f"{self.cells[name][:60]!r} {complaint}.{remedy}"
        )


class _StepEnding(NamedTuple):
    start: datetime | None
    end: datetime | None
    outcome: str
    is_launched: bool


@dataclass(slots=True)
class Job:
    row: Row
    nodes: tuple[str, ...]
    gpus: slurm_values.GpuAllocation
    is_stale: bool
    admin_comment: str
    endings: list[_StepEnding] = field(default_factory=list)
    steps: list[slurm_summaries.StepUsage] = field(default_factory=list)

    @property
    def has_gpus(self) -> bool:
        return bool(self.gpus.count or self.gpus.share_resource)


class SlurmJobs:
    """Takes the records of one export in order, each job before its steps."""

    def __init__(
        self, layout: Layout, zone: ZoneInfo | None = None, repeated_hour: str | None = None
    ) -> None:
        self.jobs: list[Job] = []
        self.has_local_times = False
        self._zone, self._repeated_hour = zone, repeated_hour
        self._parse_time = partial(slurm_values.parse_time, zone)
        self._oddities: Counter[str] = Counter()
        self._latest_by_id: dict[tuple[str, str], Job] = {}
        self._blank = dict.fromkeys(HEADERS, "")
        self._positions = {
            name: position
            for name, headers in HEADERS.items()
            if (position := layout.position(*headers)) is not None
        }
        self._headers = {name: layout.columns[place] for name, place in self._positions.items()}

    @property
    def warnings(self) -> list[str]:
        return [f"{count:,} {oddity}" for oddity, count in self._oddities.items()]

    def add(self, place: str, cells: Sequence[str]) -> None:
        named = self._blank.copy()
        for name, position in self._positions.items():
            named[name] = cells[position]
        record = _Record(named, place, self._headers)
        job_id, _, step_name = named["id"].partition(".")
        key = (named["cluster"], job_id)
        job = self._latest_by_id.get(key)
        if job and job.row["user"] and not (step_name or named["user"]):
            step_name = "0"  # a spreadsheet saves step 123.0 as 123, but only jobs have a user
        if step_name:
            if job:
                self._take_step(record, step_name, job)
        elif job := self._parse_job(record):
            self.jobs.append(job)
            self._latest_by_id[key] = job
            _take_usage(record, job, is_launched=False)

    def attempt_records(self) -> list[Row]:
        summaries = [_summary_of_steps(job) for job in self.jobs]
        working = [
            job
            for job, summary in zip(self.jobs, summaries, strict=True)
            if summary.get("mean_util_pct")
        ]
        measured_nodes = {
            (job.row["cluster"], job.nodes[0]) for job in working if len(job.nodes) == 1
        }
        measured_partitions = {(job.row["cluster"], job.row["partition"]) for job in working}
        rows = []
        for job, summary in zip(self.jobs, summaries, strict=True):
            # Where Slurm cannot read the GPUs it stores zeros, as for a job that left them idle.
            cluster = job.row["cluster"]
            is_measured = summary and (
                any(summary.values())
                or (cluster, job.row["partition"]) in measured_partitions
                or (job.nodes and all((cluster, node) in measured_nodes for node in job.nodes))
            )
            if job.endings:
                job.row["outcome"] = _outcome_by_steps(job)
            rows += self._rows_by_host(job, summary if is_measured else {})
        return rows

    def by_cluster(self) -> dict[str | None, list[Job]]:
        clusters = defaultdict(list)
        for job in self.jobs:
            clusters[job.row["cluster"]].append(job)
        return clusters

    def _parse_job(self, record: _Record) -> Job | None:
        cells, oddities = record.cells, self._oddities
        starts = record.parse("start", self._parse_time)
        ends = record.parse("end", self._parse_time)
        submits = record.parse("submit", self._parse_time)
        state = cells["state"].upper().partition(" ")[0].partition("+")[0]
        if not starts or state == "PENDING":
            return None
        if not cells["id"]:
            raise record.refusal("id", "needs a value")
        if not self.has_local_times and not cells["start"].isdigit():
            self.has_local_times = bool(_HAS_NO_ZONE.fullmatch(cells["start"]))
        outcome = _OUTCOMES.get(state, "unknown" if ends else "running")
        if outcome == "failed" and cells["exit_code"] in _CTRL_C:
            outcome = "cancelled"
        if state not in _OUTCOMES and state not in ("", "RESIZING"):
            oddities[
                f"jobs have the state {state[:30]!r}, which is not known. Their hours count."
            ] += 1
        spans = _spans(record, starts, () if outcome == "running" else ends, oddities)
        if len(spans) > 1 and not self._repeated_hour:
            if len({end and end - start for start, end in spans}) > 1:
                complaint = f"came twice in {self._zone}, when clocks went back. {_WHICH_HOUR}"
                raise record.refusal("start" if starts[1:] else "end", complaint, remedy="")
            oddities[
                f"jobs lie in the hour that clocks repeat, and were put early. {_WHICH_HOUR}."
            ] += 1
        started_at, ended_at = spans[-1 if self._repeated_hour == "second" else 0]
        is_stale = False
        if outcome == "running" and ended_at:
            latest_end = started_at + _longest_plausible(record)
            if is_stale := ended_at > latest_end:
                oddities["jobs still run long after their time limit, and were cut short."] += 1
                ended_at = latest_end
        nodes = record.parse("node_list", slurm_values.expand_nodes)
        if cells["node_list"] == "None assigned":  # cancelled in the queue: it held nothing
            gpus = slurm_values.GpuAllocation(0)
        else:
            gpus = record.parse("gpus", slurm_values.parse_gpus)
        row = {
            "origin": "slurm",
            "cluster": cells["cluster"] or None,
            "run_id": cells["id"],
            "raw_id": cells["raw_id"] or None,
            "sluid": cells["sluid"] or None,
            "name": cells["job_name"] or None,
            "user": cells["user"] or None,
            "team": cells["account"] or None,
            "partition": cells["partition"] or None,
            "qos": cells["qos"] or None,
            "labels": slurm_values.parse_labels(cells["comment"], cells["wckey"]),
            "submitted_at": submits[0] if submits else None,
            "started_at": started_at,
            "ended_at": ended_at,
            "outcome": outcome,
            "exit_code": cells["exit_code"] or None,
            "gpu_share": gpus.share,
            "gpu_model": gpus.model,
        }
        return Job(row, nodes, gpus, is_stale, cells["admin_comment"] if gpus.count else "")

    def _take_step(self, step: _Record, name: str, job: Job) -> None:
        """Steps repeat their job's GPUs and are never costed, but they may show how it ended."""
        is_launched = name[0].isdigit()
        _take_usage(step, job, is_launched)
        state = step.cells["state"]
        outcome = "host_oom" if state.startswith("OUT_OF_ME") else _OUTCOMES.get(state, "unknown")
        # A step that was cancelled may have been a monitor, which the job's end stopped.
        is_telling = outcome == "host_oom" or (is_launched and outcome in ("failed", "completed"))
        if is_telling and job.has_gpus:
            times = [step.parse(column, self._parse_time) for column in ("start", "end")]
            start, end = (next(iter(each), None) for each in times)
            job.endings.append(_StepEnding(start, end, outcome, is_launched))

    def _rows_by_host(self, job: Job, summary: Row) -> list[Row]:
        """sacct gives the GPUs of all nodes together. Only Jobstats tells how they are spread."""
        try:
            jobstats = slurm_summaries.jobstats_by_host(job.admin_comment)
        except ValueError:
            self._oddities["jobs have a damaged Jobstats summary, which was left out."] += 1
            jobstats = {}
        hosts: tuple[str | None, ...] = job.nodes or tuple(jobstats) or (None,)
        if resource := job.gpus.share_resource:
            part = {"share_resource": resource, "share_units": job.gpus.share_units / len(hosts)}
            return [{**job.row, **part, "host": host, "gpu_share": None} for host in hosts]
        figures = [jobstats.get((host or "").partition(".")[0], ([], None)) for host in hosts]
        counts = [len(utils) for utils, _ in figures]
        if sum(counts) != job.gpus.count:
            each, extra = divmod(job.gpus.count, len(hosts))
            counts = [each + (position < extra) for position in range(len(hosts))]
        rows = []
        for host, count, (utils, memory_mib) in zip(hosts, counts, figures, strict=True):
            if not count:
                continue
            row = {**job.row, **summary, "host": host, "gpu_count": count}
            if memory_mib:
                row["peak_gpu_mem_mib"] = memory_mib
            # If the number of GPUs differs, the figures may be from another attempt.
            if len(utils) == count:
                row["gpu_mean_util_pcts"], row["mean_util_pct"] = utils, sum(utils) / count
            rows.append(row)
        return rows


def _outcome_by_steps(job: Job) -> str:
    """A script's exit code is only its last command's, so its steps may tell of a failure."""
    outcome: str = job.row["outcome"]
    started_at: datetime = job.row["started_at"]
    ended_at: datetime | None = job.row["ended_at"]
    if not ended_at:
        return outcome

    def was_most_of_it(step: _StepEnding) -> bool:
        return bool(step.start and step.end and 2 * (step.end - step.start) > ended_at - started_at)

    if outcome == "failed":
        for step in job.endings:
            was_last = not step.end or ended_at - step.end <= _WRAP_UP
            if step.outcome == "host_oom" and (was_last or was_most_of_it(step)):
                return "host_oom"
    elif outcome == "completed" and (steps := [step for step in job.endings if step.is_launched]):
        last = max(reversed(steps), key=lambda step: step.end or started_at)
        if was_most_of_it(last):
            return last.outcome
    return outcome


def _take_usage(record: _Record, job: Job, is_launched: bool) -> None:
    """A step that srun launched may have many tasks. The batch and extern steps have one."""
    cells = record.cells
    total, per_task = cells["usage_total"], cells["usage_per_task"]
    if not job.gpus.count or not (is_launched or "gres/gpu" in total or "gres/gpu" in per_task):
        return
    tasks = int(cells["tasks"][:9]) if cells["tasks"].isdecimal() else None
    gpus = record.parse("gpus", slurm_values.parse_gpus).count or job.gpus.count
    seconds = record.parse("elapsed", slurm_values.parse_duration_seconds)
    job.steps.append(
        slurm_summaries.step_usage(total, per_task, tasks if is_launched else 1, gpus, seconds)
    )


def _summary_of_steps(job: Job) -> Row:
    # A step's usage is stored when it ends, and NVML gives no utilisation for a MIG slice.
    row = job.row
    if not (job.steps and row["ended_at"]) or row["outcome"] == "running" or job.gpus.share < 1:
        return {}
    seconds = (row["ended_at"] - row["started_at"]).total_seconds()
    return slurm_summaries.summary_of_steps(job.steps, job.gpus.count, seconds)


def _spans(
    record: _Record,
    starts: tuple[datetime, ...],
    ends: tuple[datetime, ...],
    oddities: Counter[str],
) -> Sequence[tuple[datetime, datetime | None]]:
    """Several only in the hour that clocks repeat. Elapsed time also ends a job that still runs."""
    elapsed_seconds = record.parse("elapsed", slurm_values.parse_duration_seconds)
    spans = list(product(starts, ends))
    if elapsed_seconds is not None:
        # A suspended job keeps its GPUs, and Elapsed leaves that time out.
        suspended_seconds = record.parse("suspended", slurm_values.parse_duration_seconds) or 0
        held = (elapsed_seconds + suspended_seconds) * slurm_values.SECOND
        if not ends:
            return [(start, start + held) for start in starts]
        if len(spans) == 1 and ends[0] - starts[0] == held:  # nearly every job
            return spans
        errors = [abs(end - start - held) for start, end in spans]
        spans = [span for span, error in zip(spans, errors, strict=True) if error == min(errors)]
        if min(errors) == _HOUR:
            oddities["jobs cross a clock change, so the times are local. Give --timezone."] += 1
            return [(spans[0][0], spans[0][0] + held)]
    if not ends:
        return [(start, None) for start in starts]
    if forwards := [(start, end) for start, end in spans if start <= end]:
        return forwards
    raise record.refusal("end", "is before the start")


def _longest_plausible(record: _Record) -> timedelta:
    if record.cells["limit_minutes"].isdecimal():
        limit_seconds = int(record.cells["limit_minutes"][:9]) * 60
    else:
        limit_seconds = record.parse("limit", slurm_values.parse_duration_seconds) or 0
    if 0 < limit_seconds < _LONGEST_RUNNING.total_seconds():
        return timedelta(seconds=limit_seconds) + _PAST_TIME_LIMIT
    return _LONGEST_RUNNING
