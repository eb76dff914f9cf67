"""The accounting logs of OpenPBS, PBS Professional and Torque.

Only the records' Unix times are used. The time that begins each line has no zone.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.runs.slurm_values import parse_duration_seconds, parse_time
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS

_RECORD = re.compile(r"\s*\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;([A-Za-z]);([^;]+);(.*)")
_FIELD = re.compile(r"""([\w.]+)=("[^"]*"|'[^']*'|\S*)""")
_STARTED, _ENDED, _RERUN = "S", "E", "R"
# Negative exit statuses are the server's own, and Torque gives some of them other meanings.
_PBS_OUTCOMES = {
    **dict.fromkeys(("-4", "-14", "-20"), "node_failure"),
    **dict.fromkeys(("-26", "-27"), "host_oom"),
    **dict.fromkeys(("-28", "-29"), "timeout"),
}
_TORQUE_OUTCOMES = {"-4": "node_failure", "-10": "host_oom", "-11": "timeout", "-12": "timeout"}
_TERMINATED = "271"  # 256 + SIGTERM, from qdel or the time limit
_LONGEST_SILENCE = timedelta(days=1)


@dataclass(frozen=True)
class _Attempt:
    row: Row
    gpus: Counter[str]
    """By host. Hosts on which it had no GPU count 0."""
    asks_for_gpus: bool
    limit_seconds: int | None


def _sniffs(head: Head) -> bool:
    return any(map(_RECORD.match, head.lines[:12]))


def _read(reading: Reading) -> None:
    attempts: dict[tuple[str, datetime], _Attempt] = {}
    times, has_starts = [], False
    for attempt in _attempts(reading):
        row = attempt.row
        key, is_start = (row["run_id"], row["started_at"]), row["outcome"] == "running"
        if not (is_start and key in attempts):
            attempts[key] = attempt
        times.append(row["ended_at"] or row["started_at"])
        has_starts |= is_start
    times.sort()
    rows: list[Row] = []
    unread: list[Row] = []
    for attempt in attempts.values():
        row = {**attempt.row, "ended_at": attempt.row["ended_at"] or times[-1]}
        rows += ({**row, "host": host, "gpu_count": n} for host, n in attempt.gpus.items() if n)
        if attempt.asks_for_gpus and not attempt.gpus.total():
            span = {name: row[name] for name in ("cluster", "run_id", "started_at", "ended_at")}
            unread += ({**span, "host": host, "request": "gpus"} for host in attempt.gpus)
    reading.rows |= {ATTEMPT_RECORDS: rows, UNREAD_REQUESTS: unread}
    if unread:
        reading.warnings.append(
            f"the GPUs of {len({row['run_id'] for row in unread}):,} jobs could not be read, so "
            "the free time of their hosts is not called idle."
        )
    elif attempts and not rows:
        reading.warnings.append("none of its jobs has a GPU, as ngpus or exec_gpus.")
    if rows:
        reading.rows[SCHEDULER_WINDOWS] = list(_windows([*attempts.values()], times, has_starts))


def _attempts(reading: Reading) -> Iterator[_Attempt]:
    with reading.snapshot.path.open(encoding="utf-8") as text:
        for number, line in enumerate(text, start=1):
            record = _RECORD.match(line)
            try:
                if not record:
                    if re.search(r"\bstart=\d", line):
                        raise ValueError("it has lost its time, type or job id")
                    continue
                kind, job_id, message = record.groups()
                reading.rows_read += 1
                # An array's own record, such as 12[].head, only sums up its members.
                if kind not in (_STARTED, _ENDED, _RERUN) or "[]" in job_id:
                    continue
                fields = {key: value.strip("\"'") for key, value in _FIELD.findall(message)}
                if kind == _ENDED and not {"end", "Exit_status"} <= fields.keys():
                    raise ValueError("its end record has no end or no Exit_status")
                if fields.get("start", "0") != "0":  # else it was deleted in the queue
                    yield _attempt(job_id, kind, fields)
            except ValueError as error:
                if line.endswith("\n"):
                    raise GpuledgerError(
                        f"{reading.file}, line {number}: {error}. Copy the log again."
                    ) from None
                reading.skip_torn_line()


def _attempt(job_id: str, kind: str, fields: dict[str, str]) -> _Attempt:
    started_at, ended_at = _time(fields, "start"), _time(fields, "end")
    used_seconds, limit_seconds = _walltime(fields, "resources_used"), _walltime(fields)
    if started_at and not ended_at and kind == _RERUN:
        ended_at = started_at + timedelta(seconds=used_seconds or 0)
    if not started_at or (ended_at and ended_at < started_at):
        raise ValueError("its job has no start, or ends before it")
    number, _, server = job_id.partition(".")
    project = fields.get("project", "").replace("_pbs_project_default", "")
    is_at_limit = bool(limit_seconds and (used_seconds or 0) >= limit_seconds)
    row = {
        "origin": "pbs",
        "cluster": server.partition(".")[0] or None,
        "run_id": job_id,
        "raw_id": number,
        "name": fields.get("jobname"),
        "user": fields.get("user"),
        "team": fields.get("account") or project or fields.get("group"),
        "partition": fields.get("queue"),
        "submitted_at": _time(fields, "ctime"),
        "started_at": started_at,
        "ended_at": ended_at,
        "outcome": _outcome(kind, fields, is_at_limit),
        "exit_code": fields.get("Exit_status"),
        "gpu_share": 1.0,
    }
    requests = (f"{key}={value}" for key, value in fields.items() if key.startswith("Resource_L"))
    asks_for_gpus = any(re.search(r"gpus?=0*[1-9]", request) for request in requests)
    return _Attempt(row, _gpus_by_host(fields), asks_for_gpus, limit_seconds)


def _time(fields: dict[str, str], key: str) -> datetime | None:
    try:
        return next(iter(parse_time(None, fields.get(key, ""))), None)
    except ValueError:
        raise ValueError(f"its {key} is not a Unix time") from None


def _walltime(fields: dict[str, str], group: str = "Resource_List") -> int | None:
    try:
        return parse_duration_seconds(fields.get(f"{group}.walltime", ""))
    except ValueError:
        raise ValueError(f"its {group}.walltime is not a duration") from None


def _outcome(kind: str, fields: dict[str, str], is_at_limit: bool) -> str:
    status = fields.get("Exit_status", "")
    own_outcomes = _PBS_OUTCOMES if "exec_vnode" in fields else _TORQUE_OUTCOMES
    if kind == _STARTED:
        return "running"
    if status in own_outcomes:
        return own_outcomes[status]
    if kind == _RERUN:
        return "requeued"
    if status == _TERMINATED:
        return "timeout" if is_at_limit else "cancelled"
    return "completed" if status == "0" else "failed"


def _gpus_by_host(fields: dict[str, str]) -> Counter[str]:
    """`exec_host` and `exec_vnode` list the same chunks, in the same order."""
    hosts = [chunk.partition("/")[0] for chunk in fields.get("exec_host", "").split("+") if chunk]
    chunks = re.findall(r"\((.*?)\)", fields.get("exec_vnode", ""))
    if len(hosts) != len(chunks):
        hosts = [re.split(r"[\[:]", chunk)[0] for chunk in chunks] or hosts
    gpus = Counter(dict.fromkeys(hosts, 0))
    for host, chunk in zip(hosts, chunks, strict=False):
        gpus[host] += sum(map(int, re.findall(r":ngpus=(\d{1,6})\b", chunk)))
    for host, first, last in re.findall(r"([^+]+)-gpu/(\d+)-?(\d*)", fields.get("exec_gpus", "")):
        gpus[host] += int(last or first) - int(first) + 1
    if gpus and not gpus.total() and fields.get("Resource_List.ngpus", "").isdecimal():
        each, extra = divmod(int(fields["Resource_List.ngpus"]), len(gpus))
        gpus = Counter({host: each + (place < extra) for place, host in enumerate(gpus)})
    return gpus


def _windows(attempts: list[_Attempt], times: list[datetime], has_starts: bool) -> Iterator[Row]:
    """A log shows only the jobs that start or end in it, so it must outlast the longest job."""
    limits = [attempt.limit_seconds for attempt in attempts if attempt.limit_seconds]
    clusters = {attempt.row["cluster"] for attempt in attempts}
    if not limits or len(clusters) > 1 or len({each.row["user"] for each in attempts}) < 2:
        return
    longest, (cluster,) = timedelta(seconds=max(limits)), clusters
    first = times[0]
    for time, following in zip(times, [*times[1:], datetime.max], strict=True):
        if following - time > _LONGEST_SILENCE:  # a day's log may be missing
            if time - first > longest:
                end = time if has_starts else time - longest
                yield {"cluster": cluster, "started_at": first, "ended_at": end}
            first = following


READERS = (Reader("pbs", "PBS accounting log", (), _read, options=(), sniffs=_sniffs),)
