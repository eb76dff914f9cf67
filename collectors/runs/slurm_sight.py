"""Decides which time a Slurm source has read with sight of everyone's jobs and of their GPUs.

Slurm hides other users' jobs, purges old ones and leaves GPUs uncounted, all without a word.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from gpuledger.collectors.runs.slurm_jobs import Job
from gpuledger.models.database import Row


@dataclass
class Sight:
    """It is kept in the cursor, so its values are JSON's."""

    is_full: bool = False
    is_denied: bool = False
    """Slurm last said that this user may not see all jobs."""
    accounts: list[str] = field(default_factory=list)
    witnesses: list[str] = field(default_factory=list)
    """Jobs of up to two owners. While sacct still lists both, sight has not narrowed."""
    covered_to: dict[str, str | None] = field(default_factory=dict)
    """By cluster. None until it has shown a GPU job."""
    gpus_from: dict[str, str] = field(default_factory=dict)
    """By cluster: that first job's start, or the start of the history."""

    def judge(self, is_granted: bool | None, jobs: Sequence[Job]) -> bool:
        """Takes Slurm's word, or without it the jobs listed so far. True if sight has widened."""
        was_full = self.is_full
        accounts = {job.row["team"] or "" for job in jobs}
        has_new_account = not accounts <= {*self.accounts}
        if is_granted is not None:
            self.is_full, self.is_denied = is_granted, not is_granted
            return self.is_full and not was_full
        self.accounts = sorted({*self.accounts, *accounts})
        pair = _two_owners(jobs)
        self.witnesses = [job.row["raw_id"] or "" for job in pair or jobs[-1:]]
        self.is_full = bool(pair) and not self.is_denied
        return self.is_full and (not was_full or has_new_account)

    def cover(
        self, jobs: Sequence[Job], start: datetime, end: datetime
    ) -> tuple[list[Row], list[Row]]:
        """The windows that this query adds, and the hosts and times to leave out of them."""
        windows: list[Row] = []
        doubts: list[Row] = []
        for job in jobs:
            self.covered_to.setdefault(job.row["cluster"] or "", None)
        for name, covered_to in self.covered_to.items():
            if covered_to:
                since = datetime.fromisoformat(covered_to)
            else:
                members = [job for job in jobs if (job.row["cluster"] or "") == name]
                if not (starts := [job.row["started_at"] for job in members if job.has_gpus]):
                    continue
                since = max(min(starts), start)
                self.gpus_from[name] = since.isoformat()
                doubts += _begun_earlier(members, since) if since > start else []
            if self.is_full and since < end:
                windows.append({"cluster": name or None, "started_at": since, "ended_at": end})
                since = end
            self.covered_to[name] = since.isoformat()
        return windows, doubts


def _two_owners(jobs: Sequence[Job]) -> list[Job]:
    """A user sees only their own jobs, and a coordinator only their account's."""
    newest = {(job.row["user"], job.row["team"]): job for job in jobs}
    for (user, account), job in reversed(newest.items()):
        for (other_user, other_account), other in reversed(newest.items()):
            if user != other_user and (account != other_account or account is None):
                return [job, other]
    return []


def _begun_earlier(jobs: Sequence[Job], first_gpu_job_at: datetime) -> list[Row]:
    """A job that began before GPUs were counted may hold some that its record does not show."""
    return [
        {key: job.row[key] for key in ("cluster", "run_id", "started_at", "ended_at")}
        | {"host": host}
        for job in jobs
        if job.row["started_at"] < first_gpu_job_at < (job.row["ended_at"] or datetime.min)
        for host in job.nodes
    ]
