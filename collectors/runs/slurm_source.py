"""Runs sacct for the time since the last pull, and then asks Slurm about its nodes."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.parsing.layouts import Layout
from gpuledger.collectors.runs.sacct import NO_GPUS_WARNING
from gpuledger.collectors.runs.slurm_commands import SlurmCommands, is_plain_word, job_selections
from gpuledger.collectors.runs.slurm_jobs import Job, SlurmJobs
from gpuledger.collectors.runs.slurm_logs import LogPull
from gpuledger.collectors.runs.slurm_nodes import ClusterPull
from gpuledger.collectors.runs.slurm_sight import Sight
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.schema import Table
from gpuledger.models.settings.sources import SlurmSource
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS

# Free text goes last, where a line break in it does no harm.
_FIELDS = (
    *("JobID", "JobIDRaw", "SLUID", "Cluster", "User", "Account", "Partition", "QOS", "State"),
    *("ExitCode", "Submit", "Start", "End", "ElapsedRaw", "Suspended", "TimelimitRaw"),
    *("AllocTRES", "NodeList", "TRESUsageInTot", "WCKey", "AdminComment", "JobName", "Comment"),
)
_FREE_TEXT_FIELDS = 3
# A job's end and its Jobstats summary reach the database a little late.
_OVERLAP = timedelta(hours=1)


@dataclass
class _Cursor:
    until: str | None = None
    again_from: str | None = None
    """Set after an outage of slurmdbd, whose records may still have been on their way."""
    running: list[str] = field(default_factory=list)
    sight: dict[str, Any] = field(default_factory=dict)
    clusters: dict[str, dict[str, Any]] = field(default_factory=dict)
    logs: dict[str, Any] = field(default_factory=dict)


def _pull(source: SlurmSource, pull: Pull) -> Iterator[Batch]:
    failure_mark = pull.folder / "last-pull-failed"
    has_failed = failure_mark.exists()
    failure_mark.touch()
    yield from _SlurmPull(source, pull).batches(has_failed)
    failure_mark.unlink()


class _SlurmPull:
    def __init__(self, source: SlurmSource, pull: Pull) -> None:
        self._source, self._pull = source, pull
        self._commands = SlurmCommands(source)
        self._now = pull.now.replace(microsecond=0)
        self._history_start = self._now - timedelta(days=source.history_days)
        self._cursor = _Cursor(**copy.deepcopy(pull.cursor or {}))
        self._sight = Sight(**self._cursor.sight)
        known_fields = self._commands.sacct("--helpformat").lower().split()
        self._fields = tuple(name for name in _FIELDS if name != "SLUID" or "sluid" in known_fields)
        self._logs = LogPull(self._commands, known_fields, source, pull, self._cursor.logs)

    def batches(self, has_failed: bool) -> Iterator[Batch]:
        is_granted = self._ask_for_sight()
        yield from self._jobs(self._source.sees_all_jobs or is_granted, has_failed)
        self._warn_of_what_is_unseen()
        if is_granted is not None and self._source.read_nodes:
            yield from self._clusters()

    def _ask_for_sight(self) -> bool | None:
        unread = "nodes and their downtime were not read"
        try:
            if self._commands.names_sacct:
                return self._commands.sees_all_jobs()
            if self._source.read_nodes:
                self._pull.note(f"Source {self._pull.name}: {unread}, as `command` has no sacct.")
        except GpuledgerError as error:
            if self._source.read_nodes:
                self._warn(f"{unread}: {error} `read_nodes = false` turns this off.")
        return None

    def _jobs(self, is_granted: bool | None, has_failed: bool) -> Iterator[Batch]:
        cursor, sight = self._cursor, self._sight
        start, has_earlier_pulls = self._history_start, cursor.until is not None
        if cursor.until:
            start = datetime.fromisoformat(min(cursor.until, cursor.again_from or cursor.until))
            start -= _OVERLAP
        cursor.again_from = cursor.until if has_failed else None
        witnesses = self._query(job_selections(sight.witnesses if is_granted is None else ())).jobs
        while start < self._now:
            end = min(self._now, start + timedelta(days=self._source.chunk_days))
            jobs = self._query(
                [[f"--starttime={start.isoformat()}", f"--endtime={end.isoformat()}"]]
            )
            witnesses += jobs.jobs
            if sight.judge(is_granted, witnesses) and has_earlier_pulls:
                self._pull.note(
                    f"Source {self._pull.name} shows jobs that may have been hidden before, so "
                    "its history is read again."
                )
                sight.covered_to, sight.gpus_from, cursor.clusters = {}, {}, {}
                start, has_earlier_pulls = min(start, self._history_start), False
                continue
            witnesses = [job for job in witnesses if job.row["raw_id"] in sight.witnesses]
            windows, doubts = sight.cover(jobs.jobs, start, end)
            # A job may turn out to have ended before this window: after an outage of the database,
            # or when an administrator mends a runaway job.
            lost = {*cursor.running} - {job.row["raw_id"] for job in jobs.jobs}
            self._query(job_selections(lost), jobs)
            cursor.until, cursor.running = end.isoformat(), _running_ids(jobs.jobs)
            tables = {ATTEMPT_RECORDS: jobs.attempt_records(), SCHEDULER_WINDOWS: windows}
            tables |= {UNREAD_REQUESTS: doubts} if doubts else {}
            tables |= self._log_rows(jobs.jobs, end)
            yield self._batch(Rows("sacct", "sacct answer", tables, 0, jobs.warnings))
            start = end

    def _log_rows(self, jobs: list[Job], end: datetime) -> dict[Table, list[Row]]:
        try:
            return self._logs.rows(jobs, end - _OVERLAP) if self._source.read_logs else {}
        except TransientError:
            raise
        except GpuledgerError as error:
            self._warn(f"job logs were not read: {error} `read_logs = false` turns this off.")
            return {}

    def _clusters(self) -> Iterator[Batch]:
        for name, since in self._sight.gpus_from.items():
            if is_plain_word(name):
                state = self._cursor.clusters.setdefault(name, {})
                first = datetime.fromisoformat(since)
                # The hour in which the history starts is only partly read.
                first_hour = max(first, self._history_start + timedelta(hours=1))
                state.setdefault("totals_from", f"{first_hour:%Y-%m-%dT%H}:00:00")
                cluster = ClusterPull(self._commands, name, state, first, self._now)
                for complaint in cluster.read(self._sight.is_full):
                    self._warn(f"cluster {name}: {complaint}")
                yield self._batch(Rows("sacctmgr", "sacctmgr answer", cluster.tables))

    def _batch(self, rows: Rows) -> Batch:
        self._cursor.sight = asdict(self._sight)
        return Batch(rows=rows, cursor=asdict(self._cursor))

    def _warn_of_what_is_unseen(self) -> None:
        sight = self._sight
        if count := self._logs.missing_count:
            self._pull.note(
                f"Source {self._pull.name}: found no readable log for {count:,} of its GPU jobs, "
                "so a GPU OOM in them counts as a plain failure. `logs` can say where they are."
            )
        for name in (name for name, covered_to in sight.covered_to.items() if not covered_to):
            self._warn(f"cluster {name}: {NO_GPUS_WARNING}")
        if sight.is_denied:
            self._warn(
                "slurmdbd has PrivateData=jobs and this user is no Slurm operator, so some jobs "
                "are hidden and free time is not called idle."
            )
        elif not sight.is_full and any(sight.covered_to.values()):
            self._warn(
                "sacct lists only one user's or one account's jobs, so the time between them is "
                "not called idle. With PrivateData=jobs, only a Slurm operator sees everyone's. "
                "If none are hidden, set `sees_all_jobs = true`."
            )

    def _warn(self, message: str) -> None:
        self._pull.warn(f"source {self._pull.name}: {message}")

    def _query(self, selections: Iterable[list[str]], jobs: SlurmJobs | None = None) -> SlurmJobs:
        fields = self._fields
        jobs = jobs or SlurmJobs(Layout("delimited", fields))
        for selection in selections:
            for number, cells in self._commands.sacct_lines(fields, "--duplicates", *selection):
                place = f"sacct's answer, line {number}"
                if len(cells) > len(fields) - _FREE_TEXT_FIELDS:
                    jobs.add(place, [*cells, "", ""])
                elif len(cells) > _FREE_TEXT_FIELDS:  # else it is the rest of some free text
                    # Fail, since skipping the job would book its time as idle.
                    raise GpuledgerError(
                        f"{place}: it has {len(cells)} cells where there should be {len(fields)}. "
                        "Check that `command` passes sacct's output on unchanged."
                    )
        if jobs.has_local_times:
            raise GpuledgerError(
                "sacct printed local times, so its environment did not reach it. End `command` "
                'with "env", "TZ=UTC", "SLURM_TIME_FORMAT=%s", "sacct".'
            )
        return jobs


def _running_ids(jobs: list[Job]) -> list[str]:
    ids = (job.row["raw_id"] for job in jobs if job.row["outcome"] == "running" and job.has_gpus)
    return sorted({raw_id for raw_id in ids if raw_id and raw_id.isdecimal()})


COLLECTORS = (Collector(SlurmSource, _pull),)
