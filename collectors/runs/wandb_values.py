"""W&B's metadata, system metrics and logs, which its folders and its API give alike."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from gpuledger.collectors.node.log_ending import Ending
from gpuledger.collectors.node.trainer_settings import settings_in
from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.runs.tracker_gpus import GpuKey
from gpuledger.collectors.runs.tracker_runs import MIB, TrackerRun, from_epoch, from_iso
from gpuledger.collectors.telemetry.common import MEMORY_LIMITS_MIB
from gpuledger.models.database import Row

# In shared mode, a key ends with the label of the node that wrote it.
_GPU_KEY = re.compile(
    r"(?:system[./])?gpu\.(process\.)?(\d{1,4})\."
    r"(gpu|memory|memoryAllocated|memoryAllocatedBytes|powerWatts)(?:/l:(.*))?"
)
_COLUMNS = {"gpu": "util_pct", "memory": "mem_bandwidth_pct", "powerWatts": "power_w"}
_NO_PROJECT = "uncategorized"
_LONGEST_RUN_SECONDS = 10**8


def json_object(text: str | bytes | None) -> Row:
    """Empty for anything else: these are written while the run goes on, and may be torn."""
    try:
        value = parse_json(text or "")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, str | int) and value != "" else None


def as_number(value: object) -> float | None:
    """Newer files write large numbers as text."""
    return float(str(value)) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", str(value)) else None


def as_runtime(seconds: object) -> timedelta | None:
    number = as_number(seconds) or 0
    return timedelta(seconds=number) if 0 < number < _LONGEST_RUN_SECONDS else None


def runtime_of(summary: Row) -> timedelta | None:
    """The summary's own `_runtime` stops at the last logged step, so it is not used."""
    client = summary.get("_wandb")
    return as_runtime(client.get("runtime")) if isinstance(client, dict) else None


def take_metadata(run: TrackerRun, metadata: Row) -> None:
    """From wandb-metadata.json. Its arguments, paths and addresses are never kept."""
    slurm = metadata["slurm"] if isinstance(metadata.get("slurm"), dict) else {}
    run.started_at = from_iso(metadata.get("startedAt")) or run.started_at
    run.host = _text(metadata.get("host")) or run.host
    run.inside_id = _text(slurm.get("job_id") or slurm.get("jobid")) or run.inside_id
    run.allocated_gpus = int(as_number(slurm.get("gpus_on_node")) or 0) or run.allocated_gpus
    run.is_in_container |= bool(metadata.get("docker") or metadata.get("colab"))
    run.devices = _devices(metadata) or run.devices
    run.is_on_a_mac |= str(metadata.get("os")).startswith(("macOS", "Darwin"))
    run.is_on_a_mac |= bool(metadata.get("apple") or metadata.get("gpuapple"))
    program = _text(metadata.get("codePath") or metadata.get("program")) or ""
    labels = {
        "user": _text(metadata.get("username") or slurm.get("job_user")),
        "name": re.split(r"[/\\]", program)[-1] if program.endswith((".py", ".ipynb")) else None,
        "team": _text(slurm.get("job_account")),
        "cluster": _text(slurm.get("cluster_name")),
        "kind": "interactive" if program.endswith(".ipynb") else None,
    }
    run.labels.update({name: value for name, value in labels.items() if value})
    arguments = metadata["args"] if isinstance(metadata.get("args"), list) else []
    module = program.removeprefix("-m ") if re.fullmatch(r"-m [\w.]+", program) else None
    run.scan.configure(settings_in(" ".join(map(str, arguments))), labels["name"] or module)


def _devices(metadata: Row) -> list[Row]:
    listed = metadata.get("gpu_nvidia") or metadata.get("gpu_devices") or metadata.get("gpu_amd")
    if not isinstance(listed, list):
        count = int(as_number(metadata.get("gpu_count")) or 0)
        return [{"gpu_model": _text(metadata.get("gpu"))}] * min(count, 64)
    return [_device(each) for each in listed if isinstance(each, dict)]


def _device(listed: Row) -> Row:
    total_mib = (as_number(listed.get("memoryTotal") or listed.get("memory_total")) or 0) / MIB
    return {
        "gpu_model": _text(listed.get("name")),
        "gpu_uuid": _text(listed.get("uuid")),
        "mem_total_mib": total_mib if 0 < total_mib <= MEMORY_LIMITS_MIB[1] else None,
    }


def take_names(run: TrackerRun, project: str, group: str, sweep: str, tags: Iterable[str]) -> None:
    """An entity is often a whole company, so the team comes from a tag such as `team:vision`."""
    tags = list(tags)
    for tag in tags:
        key, *value = re.split("[:=]", tag, maxsplit=1)
        run.tags.setdefault(*((key, value[0]) if value else (f"tag:{key}", "true")))
    if project != _NO_PROJECT:
        run.tags = {"project": project, **run.tags, "wandb_project": project}
    run.tags.setdefault("group", group)
    teams = [tag[5:].strip() for tag in tags if tag.lower().startswith(("team:", "team="))]
    labels = {
        "experiment": "/".join(name for name in (project, group) if name not in ("", _NO_PROJECT)),
        "sweep": sweep,
        "team": teams[0] if teams else None,
    }
    run.labels.update({name: value for name, value in labels.items() if value})


@lru_cache(maxsize=4096)
def gpu_metric(key: str) -> tuple[GpuKey, str, bool] | None:
    """The GPU, the metric, and whether the key says that the run's process was on that GPU."""
    match = _GPU_KEY.fullmatch(key)
    return ((match[4] or "", int(match[2])), match[3], bool(match[1])) if match else None


def take_event(run: TrackerRun, event: Row) -> None:
    if ts := from_epoch(event.get("_timestamp")):
        take_metrics(run, ts, event)


def take_metrics(run: TrackerRun, ts: datetime, metrics: Mapping[str, Any]) -> None:
    for key, value in metrics.items():
        metric = gpu_metric(key)
        if metric is None or not isinstance(value, int | float) or not 0 <= value < 1e15:
            continue
        gpu, name, is_own = metric
        if is_own:
            run.gpus[gpu].is_touched = True
        if name in _COLUMNS:
            run.add_reading(gpu, ts, _COLUMNS[name], value)
        elif name == "memoryAllocatedBytes":
            run.add_reading(gpu, ts, "mem_used_mib", value / MIB)
        elif gpu[1] < len(run.devices) and "mem_used_mib" not in run.gpus[gpu].readings.get(ts, ()):
            total_mib = run.devices[gpu[1]].get("mem_total_mib")  # old clients give only a share
            run.add_reading(gpu, ts, "mem_used_mib", total_mib and total_mib * value / 100)


def take_ending(run: TrackerRun, ending: Ending | None) -> None:
    """The exit code is the program's own, so under a 0 an error in its log was caught."""
    if ending is None or ending.kind == "finished":
        return
    if ending.kind == "interrupted":
        if run.outcome in ("failed", "unknown") or (run.outcome == "completed" and ending.is_final):
            run.outcome = "cancelled"
    elif run.outcome == "unknown" or (run.outcome == "failed" and ending.kind != "cancelled"):
        run.outcome = ending.kind.replace("error", "failed")
