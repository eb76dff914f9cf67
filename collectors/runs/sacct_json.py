"""`sacct --json`, and slurmrestd's answer of the same shape, from Slurm 21.08 on."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpuledger.collectors.parsing.documents import storable_json
from gpuledger.collectors.parsing.layouts import Head, Layout
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.runs.sacct import keep_jobs
from gpuledger.collectors.runs.slurm_jobs import SlurmJobs
from gpuledger.models.errors import GpuledgerError

_COLUMNS = (
    *("JobID", "JobIDRaw", "SLUID", "Cluster", "User", "Account", "Partition", "JobName"),
    *("State", "ExitCode", "Submit", "Start", "End", "ElapsedRaw", "Suspended", "TimelimitRaw"),
    *("AllocTRES", "NodeList", "AdminComment", "NTasks", "TRESUsageInTot", "TRESUsageInAve"),
    *("QOS", "WCKey", "Comment"),
)
_NO_VALUE = 0xFFFFFFFE  # how the oldest versions write a number that is not set
# A state comes with flags. These flags say more than the state, so they win.
_TELLING_FLAGS = ("REQUEUED", "RESIZING")
_BETWEEN_DOCUMENTS = re.compile(r"(?:\s|sacct: .*)*")


def _sniffs(head: Head) -> bool:
    text = "\n".join(head.lines)
    start = _skip_blanks(text, 0)
    if text[start : start + 1] not in ("{", "["):
        return False
    has_jobs = '"tres"' in text and any(
        all(f'"{key}"' in text for key in keys)
        for keys in (("allocation_nodes", "association"), ("job_id", "time", "allocated"))
    )
    return has_jobs or bool(re.search(r'"jobs":\s*\[\s*\]', text) and '"slurm"' in text.lower())


def _skip_blanks(text: str, position: int) -> int:
    match = _BETWEEN_DOCUMENTS.match(text, position)
    return match.end() if match else position


def _read(reading: Reading) -> None:
    jobs = SlurmJobs(Layout("delimited", _COLUMNS))
    file_name = str(reading.file)
    for number, job in enumerate(_jobs(reading), start=1):
        place = f"{file_name}, job {number}"
        if not _text(job, "job_id") or not isinstance(_at(job, "time"), dict):
            raise GpuledgerError(f"{place}: it has no job_id or no time. Export it again.")
        for record in _records(job):
            jobs.add(place, [record.get(column, "") for column in _COLUMNS])
            reading.rows_read += 1
    keep_jobs(reading, jobs)


def _jobs(reading: Reading) -> Iterator[Any]:
    """A file may hold several answers one after another, or the jobs that jq took from them."""
    text = storable_json(reading.snapshot.path.read_text(encoding="utf-8"))
    position = 0
    while (position := _skip_blanks(text, position)) < len(text):
        try:
            document, position = json.JSONDecoder().raw_decode(text, position)
        except RecursionError:
            raise GpuledgerError(f"{reading.file} is nested too deeply to be sacct's.") from None
        except ValueError as error:
            raise GpuledgerError(
                f"{reading.file} is cut short or is not valid JSON: {error}. Export it again."
            ) from None
        if _list(document, "errors"):
            raise GpuledgerError(
                f"{reading.file}: sacct reported errors, so jobs may be missing. See `errors` in "
                "the file, then export it again."
            )
        found = document.get("jobs", document) if isinstance(document, dict) else document
        yield from found if isinstance(found, list) else [found]


def _records(job: Any) -> Iterator[dict[str, str]]:
    job_id, cluster = _known_id(job), _text(job, "cluster")
    yield {
        **_common_cells(job),
        "JobID": job_id,
        "JobIDRaw": _text(job, "job_id"),
        "SLUID": _text(job, "sluid"),
        "Cluster": cluster,
        "User": _text(job, "user") or _text(job, "association", "user"),
        "Account": _text(job, "account"),
        "Partition": _text(job, "partition"),
        "QOS": _text(job, "qos"),
        "JobName": _text(job, "name"),
        "ExitCode": _exit_code(job),
        "Submit": _text(job, "time", "submission"),
        "Start": _text(job, "time", "start"),
        "End": _text(job, "time", "end"),
        "Suspended": _text(job, "time", "suspended"),
        "TimelimitRaw": _text(job, "time", "limit"),
        "NodeList": _text(job, "nodes"),
        "AdminComment": _text(job, "comment", "administrator"),
        "Comment": _text(job, "comment", "job"),
        "WCKey": _text(job, "wckey", "wckey"),
    }
    for step in _list(job, "steps"):
        name = _text(step, "step", "id", "step_id") or _text(step, "step", "id")
        yield {
            **_common_cells(step),
            "JobID": f"{job_id}.{name.rpartition('.')[2] or _text(step, 'step', 'name') or 0}",
            "Cluster": cluster,
            "Start": _text(step, "time", "start"),
            "End": _text(step, "time", "end"),
            "NTasks": _text(step, "tasks", "count"),
            # TRESUsageIn goes by the name "requested" here.
            "TRESUsageInTot": _gpu_resources(step, "requested", "total"),
            "TRESUsageInAve": _gpu_resources(step, "requested", "average"),
        }


def _common_cells(record: Any) -> dict[str, str]:
    state = _at(record, "state", "current") or _at(record, "state")
    words = state if isinstance(state, list) else [state]
    words = sorted((word for word in words if isinstance(word, str)), key=_is_plain_state)
    return {
        "State": words[0] if words else "",
        "ElapsedRaw": _text(record, "time", "elapsed"),
        "AllocTRES": _gpu_resources(record, "allocated"),
    }


def _is_plain_state(word: str) -> bool:
    return word not in _TELLING_FLAGS


def _known_id(job: Any) -> str:
    """`100_7` for a task of an array, and `100+1` for a part of a heterogeneous job."""
    for group, member, sign in (("array", "task_id", "_"), ("het", "job_offset", "+")):
        leader, position = _text(job, group, "job_id"), _text(job, group, member)
        if leader not in ("", "0") and position:
            return f"{leader}{sign}{position}"
    return _text(job, "job_id")


def _exit_code(job: Any) -> str:
    code = _text(job, "exit_code", "return_code")
    signal = _text(job, "exit_code", "signal", "id") or _text(
        job, "exit_code", "signal", "signal_id"
    )
    return f"{code or 0}:{signal or 0}" if code or signal else ""


def _gpu_resources(record: Any, *path: str) -> str:
    return ",".join(
        f"gres/{name}={count}"
        for resource in _list(record, "tres", *path)
        if _at(resource, "type") == "gres"
        and (name := _text(resource, "name"))
        and (count := _text(resource, "count"))
        and not count.startswith("-")
    )


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(value: Any, *path: str) -> list[Any]:
    found = _at(value, *path)
    return found if isinstance(found, list) else []


def _text(value: Any, *path: str) -> str:
    """From data_parser v0.0.39 on, more and more numbers are `{set, infinite, number}`."""
    found = _at(value, *path)
    if isinstance(found, dict):
        found = found.get("number") if found.get("set") and not found.get("infinite") else None
    if isinstance(found, float) and found.is_integer():
        found = int(found)
    return "" if found is None or found == _NO_VALUE else str(found)


READERS = (Reader("sacct_json", "sacct JSON export", (), _read, options=(), sniffs=_sniffs),)
