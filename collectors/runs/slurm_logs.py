"""Finds the logs of finished jobs, from the paths that Slurm knows or patterns in the settings."""

import glob
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from gpuledger.collectors.collector import Pull
from gpuledger.collectors.parsing.files import READ_ERRORS, InputFile
from gpuledger.collectors.runs.progress_rows import log_rows
from gpuledger.collectors.runs.slurm_commands import SlurmCommands, is_plain_word, job_selections
from gpuledger.collectors.runs.slurm_jobs import Job
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.settings.sources import SlurmSource

_PATH_FIELDS = ("StdOut", "StdErr", "SubmitLine")
_CHUNK_BYTES = 1 << 20
_SYMBOL = re.compile(r"%(\d{0,2})([%AabJjNnstux])")
_OUTPUT_OPTION = re.compile(r"(?<!\S)(?:--(?:output|error)[= ]|-[oe] ?)(\S+)")
_CONTROLLER_PATH = re.compile(r" Std(?:Out|Err)=(.+?)(?= \w+=|\s*$)")
_LOG_NAME = re.compile(r"(?:.*?[-_.])??(\d+(?:_\d+)?)\.(?:out|err|log)")
_USUAL_FOLDERS = (".", "logs", "log", "slurm_logs")
_CLOCK_SKEW = timedelta(minutes=2)
_NOT_AN_ARRAY = "4294967294"
_MAX_LOGS_PER_JOB = 16


class LogPull:
    """`state` keeps which logs were read, and the paths of the jobs that still run."""

    def __init__(
        self,
        commands: SlurmCommands,
        known_fields: Sequence[str],
        source: SlurmSource,
        pull: Pull,
        state: dict[str, Any],
    ) -> None:
        self._commands, self._pull, self._state = commands, pull, state
        self._optional = [name for name in _PATH_FIELDS if name.lower() in known_fields]
        self._finder = LogFinder(source.logs)
        self._paths: dict[str, list[str]] = dict(state.get("paths", {}))
        self._asked_clusters: set[str | None] = set()
        self.missing_count = 0

    def rows(self, jobs: Sequence[Job], kept_from: datetime) -> dict[Table, list[Row]]:
        """Later queries may list again the jobs that ended after `kept_from`."""
        latest = {_key(job): job for job in jobs if job.has_gpus}
        self._ask_the_controller({job.row["cluster"] for job in latest.values()})
        ended = {
            f"{key}/{job.row['started_at']}": job
            for key, job in latest.items()
            if job.row["outcome"] != "running" and job.row["ended_at"]
        }
        was_read = set(self._state.get("read", ()))
        unread = {log_id: job for log_id, job in ended.items() if log_id not in was_read}
        recorded = self._recorded_paths(list(unread.values()))
        tables: defaultdict[Table, list[Row]] = defaultdict(list)
        for log_id, job in unread.items():
            folder, paths = recorded.get(_key(job), (None, []))
            found = self._finder.find(job, folder, [*paths, *self._paths.get(_key(job), ())])
            logs = [self._read(job, path, f"{log_id}/{n}") for n, path in enumerate(found)]
            self.missing_count += not any(logs)
            for table, rows in chain.from_iterable(log.items() for log in logs):
                tables[table] += rows
        running = (key for key, job in latest.items() if job.row["outcome"] == "running")
        self._state["paths"] = {key: self._paths[key] for key in running if key in self._paths}
        self._state["read"] = [
            key for key, job in ended.items() if job.row["ended_at"] >= kept_from
        ]
        return tables

    def _read(self, job: Job, path: Path, log_id: str) -> dict[Table, list[Row]]:
        row = job.row
        run_at = row["started_at"] + (row["ended_at"] - row["started_at"]) / 2
        try:
            with InputFile.at(path).open() as stream:
                chunks = iter(partial(stream.read, _CHUNK_BYTES), b"")
                patterns = self._pull.log_patterns
                return log_rows(
                    chunks, log_id, row["run_id"], "slurm", row["cluster"], run_at, patterns
                )
        except (GpuledgerError, *READ_ERRORS):
            return {}

    def _ask_the_controller(self, clusters: set[str | None]) -> None:
        """Before Slurm 24.05 only the controller knows what `#SBATCH --output` said, and it
        forgets a job five minutes after its end."""
        if "StdOut" in self._optional or not self._commands.names_sacct:
            return
        for cluster in filter(is_plain_word, filter(None, clusters - self._asked_clusters)):
            self._asked_clusters.add(cluster)
            with suppress(GpuledgerError):  # the other ways to find a log remain
                text = self._commands.scontrol(cluster, "jobs")
                for raw_id, fields in re.findall(r"^JobId=(\d+)(.*)", text, re.MULTILINE):
                    self._paths[f"{cluster}/{raw_id}"] = sorted({*_CONTROLLER_PATH.findall(fields)})

    def _recorded_paths(self, jobs: Sequence[Job]) -> dict[str, tuple[str, list[str]]]:
        """Each job's working folder and output paths."""
        fields = ["Cluster", "JobIDRaw", "WorkDir", *self._optional]
        found = {}
        for selection in job_selections({job.row["raw_id"] or "" for job in jobs}):
            for _, cells in self._commands.sacct_lines(fields, *selection):
                record = dict(zip(fields, cells, strict=False))
                if record.get("WorkDir"):
                    paths = [record.get("StdOut", ""), record.get("StdErr", "")]
                    if not any(paths):
                        paths = _OUTPUT_OPTION.findall(record.get("SubmitLine", ""))
                    found[f"{record['Cluster']}/{record['JobIDRaw']}"] = record["WorkDir"], paths
        return found


def _key(job: Job) -> str:
    return f"{job.row['cluster'] or ''}/{job.row['raw_id']}"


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
                found += _its_own(job, [*map(Path, sorted(glob.glob(str(path))))])  # noqa: PTH207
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
            ids = "|".join(re.escape(job.row[name] or "/") for name in ("run_id", "raw_id"))
            is_named_for_it = re.search(rf"(?<![1-9])({ids})(?!\d)", path.name)
            if (
                stat.S_ISREG(status.st_mode)
                and _uid_of(job.row["user"]) in (None, status.st_uid)
                and written_at >= job.row["started_at"] - _CLOCK_SKEW
                and (is_named_for_it or written_at <= job.row["ended_at"] + _CLOCK_SKEW)
            ):
                yield path


def _uid_of(user: str | None) -> int | None:
    import pwd  # Windows has none, and the registry imports this module everywhere

    try:
        return pwd.getpwnam(user or "").pw_uid
    except (KeyError, ValueError):
        return None
