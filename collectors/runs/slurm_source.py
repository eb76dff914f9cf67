"""Runs sacct for the time since the last pull."""

import os
import re
import subprocess
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.parsing.layouts import Layout
from gpuledger.collectors.runs.sacct import NO_GPUS_WARNING
from gpuledger.collectors.runs.slurm_jobs import SlurmJobs
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import SlurmSource
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS

# Free text goes last, where a line break in it does no harm.
_FIELDS = (
    *("JobID", "JobIDRaw", "SLUID", "Cluster", "User", "Account", "Partition", "State"),
    *("ExitCode", "Submit", "Start", "End", "ElapsedRaw", "Suspended", "TimelimitRaw"),
    *("AllocTRES", "NodeList", "TRESUsageInTot", "AdminComment", "JobName"),
)
_FREE_TEXT_FIELDS = 2
_SEPARATOR = "\x1f"  # no name holds it, and the shell behind ssh leaves it alone
_ENVIRONMENT = {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s"}
# A job's end and its Jobstats summary reach the database a little late.
_OVERLAP = timedelta(hours=1)
_TIMEOUT_SECONDS = 900
_IDS_PER_QUERY = 500
_QUOTED_CHARACTERS = 300
_IS_BUSY = re.compile(r"connection (refused|timed out|reset)|unable to (connect|contact)", re.I)


def _pull(source: SlurmSource, pull: Pull) -> Iterator[Batch]:
    now = pull.now.replace(microsecond=0)
    has_sluid = "sluid" in _run(source, ["--helpformat"]).lower().split()
    fields = tuple(name for name in _FIELDS if has_sluid or name != "SLUID")
    cursor = pull.cursor or {"clusters": {}, "running": []}
    start = now - timedelta(days=source.history_days)
    if pull.cursor:
        start = datetime.fromisoformat(cursor["until"]) - _OVERLAP
    while start < now:
        end = min(now, start + timedelta(days=source.chunk_days))
        jobs = SlurmJobs(Layout("delimited", fields))
        window = [f"--starttime={start.isoformat()}", f"--endtime={end.isoformat()}"]
        _query(source, fields, window, jobs)
        clusters, windows = _coverage(cursor["clusters"], jobs, start, end)
        # After an outage of the database, a job may turn out to have ended before this window.
        lost = sorted({*cursor["running"]} - {job.row["raw_id"] for job in jobs.jobs})
        for first in range(0, len(lost), _IDS_PER_QUERY):
            _query(source, fields, [f"--jobs={','.join(lost[first:][:_IDS_PER_QUERY])}"], jobs)
        records = jobs.attempt_records()
        running = {
            job.row["raw_id"]
            for job in jobs.jobs
            if job.row["outcome"] == "running" and job.gpus.count and not job.is_stale
            # It goes into a command line, which ssh hands to a shell.
            if re.fullmatch("[0-9]+", job.row["raw_id"] or "")
        }
        cursor = {"until": end.isoformat(), "clusters": clusters, "running": sorted(running)}
        tables = {ATTEMPT_RECORDS: records, SCHEDULER_WINDOWS: windows}
        yield Batch(rows=Rows("sacct", "sacct answer", tables, 0, jobs.warnings), cursor=cursor)
        start = end
    for name, seen in cursor["clusters"].items():
        if not seen["has_gpus"]:
            pull.warn(f"source {pull.name}, cluster {name}: {NO_GPUS_WARNING}")
        elif len(seen["users"]) < 2:
            pull.warn(
                f"source {pull.name}, cluster {name}: sacct lists only one user's jobs, so the "
                "time between them is not called idle. With PrivateData=jobs, only a Slurm "
                "operator sees everyone's."
            )


def _coverage(
    earlier: dict[str, Any], jobs: SlurmJobs, start: datetime, end: datetime
) -> tuple[dict[str, Any], list[Row]]:
    """What is now known of each cluster, and the time in which its unlisted GPUs were free.

    Slurm hides other users' jobs, purges old ones and leaves GPUs uncounted without a word. So
    coverage begins with the first query that lists a job, and waits for a GPU and a second user.
    """
    clusters = {name: dict(seen) for name, seen in earlier.items()}
    for name, members in jobs.by_cluster().items():
        seen = clusters.setdefault(
            name or "", {"users": [], "has_gpus": False, "covered_to": start.isoformat()}
        )
        seen["users"] = sorted({*seen["users"], *(job.row["user"] or "" for job in members)})[:2]
        seen["has_gpus"] = seen["has_gpus"] or any(job.gpus.count for job in members)
    windows = []
    for name, seen in clusters.items():
        covered_to = datetime.fromisoformat(seen["covered_to"])
        if seen["has_gpus"] and len(seen["users"]) > 1 and covered_to < end:
            windows.append({"cluster": name or None, "started_at": covered_to, "ended_at": end})
            seen["covered_to"] = end.isoformat()
    return clusters, windows


def _query(
    source: SlurmSource, fields: tuple[str, ...], selection: list[str], jobs: SlurmJobs
) -> None:
    options = ["--allusers", "--duplicates", "--parsable2", f"--delimiter={_SEPARATOR}"]
    lines = _run(source, [*options, f"--format={','.join(fields)}", *selection]).split("\n")
    header = _SEPARATOR.join(fields).lower()
    header_line = next((n for n, line in enumerate(lines, 1) if line.strip().lower() == header), 0)
    if not header_line:
        raise GpuledgerError(
            f"{source.command[0]} did not print sacct's header. Check `command`: it must pass "
            "on the arguments that follow it."
        )
    if lines[-1].strip():
        raise TransientError("sacct's answer was cut short. The next pull asks for it again.")
    for number, line in enumerate(lines[header_line:], start=header_line + 1):
        place, cells = f"sacct's answer, line {number}", line.split(_SEPARATOR, len(fields) - 1)
        if len(cells) > len(fields) - _FREE_TEXT_FIELDS:
            jobs.add(place, [*cells, ""])
        elif len(cells) > _FREE_TEXT_FIELDS:  # else it is the rest of some free text
            # Fail, since skipping the job would book its time as idle.
            raise GpuledgerError(
                f"{place}: it has {len(cells)} cells where there should be {len(fields)}. "
                "Check that `command` passes sacct's output on unchanged."
            )
    if jobs.has_local_times:
        raise GpuledgerError(
            "sacct printed local times, so its environment did not reach it. End `command` with "
            '"env", "TZ=UTC", "SLURM_TIME_FORMAT=%s", "sacct".'
        )


def _run(source: SlurmSource, arguments: list[str]) -> str:
    program = source.command[0]
    try:
        done = subprocess.run(
            [*source.command, *arguments],
            env={**os.environ, **_ENVIRONMENT},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        raise GpuledgerError(
            f"cannot run {program}: {error.strerror}. Set `command` to the program and its "
            "arguments, one to an item."
        ) from None
    except subprocess.TimeoutExpired:
        raise TransientError(
            f"{program} did not finish in {_TIMEOUT_SECONDS} seconds. Try again, or lower "
            "`chunk_days`."
        ) from None
    complaint = " ".join(done.stderr.decode(errors="replace").split())
    # sacct can exit with 0 after failing to reach its database, which would pass for no jobs.
    if done.returncode or re.search(r"error: (slurmdbd|Problem talking|Sending Pers)", complaint):
        kind = TransientError if _IS_BUSY.search(complaint) else GpuledgerError
        raise kind(
            f"{program} failed with exit code {done.returncode}: "
            f"{complaint[-_QUOTED_CHARACTERS:]!r}. The next pull asks for the same time again."
        )
    return done.stdout.decode(errors="replace")


COLLECTORS = (Collector(SlurmSource, _pull),)
