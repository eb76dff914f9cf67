"""Finds the logs of finished jobs, from the paths that Slurm knows or patterns in the settings."""

import glob
import pwd
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from gpuledger.collectors.runs.slurm_commands import SlurmCommands, job_selections
from gpuledger.collectors.runs.slurm_jobs import Job

_SYMBOL = re.compile(r"%(\d{0,2})([%AabJjNnstux])")
_OUTPUT_OPTION = re.compile(r"(?<!\S)(?:--(?:output|error)[= ]|-[oe] ?)(\S+)")
_CONTROLLER_PATH = re.compile(r" Std(?:Out|Err)=(.+?)(?= \w+=|\s*$)")
_LOG_NAME = re.compile(r"(?:.*?[-_.])??(\d+(?:_\d+)?)\.(?:out|err|log)")
_USUAL_FOLDERS = (".", "logs", "log", "slurm_logs")
_CLOCK_SKEW = timedelta(minutes=2)
_NOT_AN_ARRAY = "4294967294"
_MAX_LOGS_PER_JOB = 16


def controller_paths(commands: SlurmCommands, cluster: str) -> dict[str, list[str]]:
    """By raw job id. Before Slurm 24.05 only the controller knows what `#SBATCH -o` said, and it
    forgets a job five minutes after its end."""
    paths = {}
    for job in re.split(r"^(?=JobId=\d)", commands.scontrol(cluster, "jobs"), flags=re.MULTILINE):
        if raw_id := re.match(r"JobId=(\d+)", job):
            paths[raw_id[1]] = sorted({*_CONTROLLER_PATH.findall(job)})
    return paths


def recorded_paths(
    commands: SlurmCommands, known_fields: Sequence[str], jobs: Sequence[Job]
) -> dict[tuple[str | None, str], tuple[str, list[str]]]:
    """Each job's working folder and output paths, by its cluster and raw id."""
    optional = [name for name in ("StdOut", "StdErr", "SubmitLine") if name.lower() in known_fields]
    fields = ["Cluster", "JobIDRaw", "WorkDir", *optional]
    found = {}
    for selection in job_selections({job.row["raw_id"] or "" for job in jobs}):
        for _, cells in commands.sacct_lines(fields, *selection):
            record = dict(zip(fields, cells, strict=False))
            if record.get("WorkDir"):
                paths = [record.get("StdOut", ""), record.get("StdErr", "")]
                if not any(paths):
                    paths = _OUTPUT_OPTION.findall(record.get("SubmitLine", ""))
                found[record["Cluster"] or None, record["JobIDRaw"]] = record["WorkDir"], paths
    return found


class LogFinder:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._logs_by_id = cache(_logs_by_id)

    def find(self, job: Job, work_folder: str | None, stated_paths: Sequence[str]) -> list[Path]:
        """If Slurm's paths and the patterns give nothing, looks for the job's id in names."""
        found: list[Path] = []
        for pattern in (*(glob.escape(path) for path in stated_paths if path), *self._patterns):
            if work_folder or pattern.startswith("/"):
                path = Path(glob.escape(work_folder or "/"), _expand(pattern, job))
                found += _its_own(job, sorted(Path("/").glob(str(path).lstrip("/"))))
        if work_folder and not found:
            for folder in _USUAL_FOLDERS:
                logs = self._logs_by_id(Path(work_folder, folder))
                for job_id in {job.row["run_id"], job.row["raw_id"]}:
                    found += _its_own(job, logs.get(job_id, ()))
        return list(dict.fromkeys(found))[:_MAX_LOGS_PER_JOB]


def _expand(pattern: str, job: Job) -> str:
    """Fills in sbatch's symbols. Those that differ between a job's tasks match anything."""
    row = job.row
    raw_id = row["raw_id"] or ""
    array_id, _, task = row["run_id"].partition("_")
    values = {
        **{"%": "%", "j": raw_id, "A": array_id if task else raw_id, "a": task or _NOT_AN_ARRAY},
        **{"b": (task or _NOT_AN_ARRAY)[-1], "u": row["user"] or "", "x": row["name"] or ""},
    }

    def value(symbol: re.Match[str]) -> str:
        if symbol[2] == "J":
            return f"{glob.escape(raw_id)}*"
        text = values.get(symbol[2])
        if text is None:
            return "*"
        return glob.escape(text.zfill(int(symbol[1] or 0)) if text.isdecimal() else text)

    return re.sub(r"\*+", "*", _SYMBOL.sub(value, pattern))


def _logs_by_id(folder: Path) -> dict[str, list[Path]]:
    logs = defaultdict(list)
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if name := _LOG_NAME.fullmatch(path.name):
                logs[name[1]].append(path)
    return logs


def _its_own(job: Job, paths: Sequence[Path]) -> Iterator[Path]:
    """Another job may have written to the same path since, or a link may lead to others' files."""
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            written_at = datetime.fromtimestamp(status.st_mtime, UTC).replace(tzinfo=None)
            is_named_for_it = job.row["run_id"] in path.name or job.row["raw_id"] in path.name
            if (
                stat.S_ISREG(status.st_mode)
                and _uid_of(job.row["user"]) in (None, status.st_uid)
                and written_at >= job.row["started_at"] - _CLOCK_SKEW
                and (is_named_for_it or written_at <= job.row["ended_at"] + _CLOCK_SKEW)
            ):
                yield path


def _uid_of(user: str | None) -> int | None:
    try:
        return pwd.getpwnam(user or "").pw_uid
    except (KeyError, ValueError):
        return None
