"""Runs from an MLflow tracking server or store, through MLflow's own client."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuledger.collectors.clients.http import BUSY_STATUSES, paged, public_url
from gpuledger.collectors.collector import Batch, Collector, Pull
from gpuledger.collectors.node.log_patterns import LOG_CALLS, STATED
from gpuledger.collectors.runs import tracker_runs
from gpuledger.collectors.runs.tracker_history import LoggedStep, flat_settings, main_loss
from gpuledger.collectors.runs.tracker_runs import MIB, TrackerRun, from_epoch
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import MlflowSource

GPU_KEY = re.compile(
    r"system/(?:(.+)/)?gpu_(\d{1,4})_"
    r"(utilization_percentage|memory_usage_megabytes|power_usage_watts)"
)
_COLUMNS = {
    "utilization_percentage": ("util_pct", 1.0),
    "memory_usage_megabytes": ("mem_used_mib", 1e6 / MIB),
    "power_usage_watts": ("power_w", 1.0),
}
_OUTCOMES = {"FINISHED": "completed", "FAILED": "failed", "KILLED": "cancelled"}
# A run that is killed from outside stays RUNNING for ever.
_SILENCE_OF_A_LOST_RUN = timedelta(hours=1)
_ALL_RUNS = 3  # ViewType.ALL: a deleted run cost money too
_RUNS_PER_PAGE = 1000
_READINGS_PER_PAGE = 25_000
PARENT_TAG = "mlflow.parentRunId"
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}


@dataclass(frozen=True)
class ListedRun:
    """A run without its metrics' history, from the client or from a folder."""

    info: Any
    """Has the attributes of MLflow's `RunInfo`."""
    tags: Mapping[str, str]
    params: dict[str, str]
    metrics: Collection[str]
    last_metric_ms: Callable[[], int]


def _listed(run: Any) -> ListedRun:
    def last_metric_ms() -> int:
        return int(max((metric.timestamp for metric in run.data.to_proto().metrics), default=0))

    return ListedRun(run.info, run.data.tags, run.data.params, run.data.metrics, last_metric_ms)


def _pull(source: MlflowSource, pull: Pull) -> Iterator[Batch]:
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
    except ImportError:
        raise GpuledgerError(
            "reading MLflow needs its client. Install it with `pip install 'gpuledger[mlflow]'`."
        ) from None
    uri = _tracking_uri(source, pull)
    try:
        yield from _batches(MlflowClient(uri), source, pull)
    except MlflowException as error:  # its text quotes the address, with any password in it
        is_busy = error.get_http_status_code() in BUSY_STATUSES and uri.startswith("http")
        raise (TransientError if is_busy else GpuledgerError)(
            f"MLflow could not read {public_url(uri)} ({error.error_code}). Check the address and "
            "the credentials. A database needs the full mlflow package, in its server's version."
        ) from None


def _tracking_uri(source: MlflowSource, pull: Pull) -> str:
    uri = source.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        raise GpuledgerError("set `tracking_uri`, or the variable MLFLOW_TRACKING_URI.")
    local = re.fullmatch(r"(sqlite:///|file:(?://)?|(?!databricks$|\w[\w+-]+:))([^?]+)(\?.*)?", uri)
    if local is None:
        return uri
    path = pull.path(Path(local[2]))
    if not path.exists():  # MLflow would make an empty store there
        raise GpuledgerError(f"there is no MLflow store at {path}. Check `tracking_uri`.")
    return f"sqlite:///{path}{local[3] or ''}" if local[1].startswith("sqlite") else path.as_uri()


def _batches(client: Any, source: MlflowSource, pull: Pull) -> Iterator[Batch]:
    names = {
        experiment.experiment_id: experiment.name
        for experiment in _pages(partial(client.search_experiments, view_type=_ALL_RUNS))
    }
    chosen = tracker_runs.matching(names.values(), source.experiments, "experiments")
    since = tracker_runs.changed_since(pull, source.history_days)
    # MLflow cannot search by time of change, and a run that began long ago may still go on.
    earliest = (since - timedelta(days=source.history_days)).replace(tzinfo=UTC)
    search = partial(
        client.search_runs,
        filter_string=f"attributes.start_time >= {int(earliest.timestamp() * 1000)}",
        run_view_type=_ALL_RUNS,
        max_results=_RUNS_PER_PAGE,
    )
    changes, parents = {}, set()
    for experiment_id in (key for key, name in names.items() if name in chosen):
        for run in map(_listed, _pages(partial(search, [experiment_id]))):
            if any(map(GPU_KEY.fullmatch, run.metrics)):
                parents.add(run.tags.get(PARENT_TAG))
            changed_at = _last_seen_at(run)
            if changed_at and _outcome(run, pull.now) == "unknown":
                changed_at += _SILENCE_OF_A_LOST_RUN
            if changed_at and changed_at >= since and run.info.status != "SCHEDULED":
                changes[run.info.run_id] = (changed_at, run)
    # Skip parent runs, whose time is already counted in their children.
    children = [change for run_id, change in changes.items() if run_id not in parents]
    fetch = partial(_fetch, client, names, pull.now)
    return tracker_runs.pull_runs(pull, "mlflow", "MLflow answer", children, fetch)


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    from mlflow.exceptions import MlflowException

    def page_after(token: str | None) -> tuple[Any, str | None]:
        try:
            page = search(page_token=token)
        except (MlflowException, OSError):
            raise
        except Exception as error:  # the client checks little, and its text may quote the reply
            raise GpuledgerError(
                f"MLflow's client could not read an answer ({type(error).__name__}). Check "
                "`tracking_uri`, and that the client is as new as the server."
            ) from None
        return page, page.token

    return paged("MLflow", page_after)


def _last_seen_at(run: ListedRun) -> datetime | None:
    if run.info.status in _OUTCOMES and run.info.end_time:
        return from_epoch(run.info.end_time / 1000)
    return from_epoch(max(run.info.start_time or 0, run.last_metric_ms()) / 1000)


def _outcome(run: ListedRun, now: datetime) -> str:
    is_lost = now - (_last_seen_at(run) or now) > _SILENCE_OF_A_LOST_RUN
    return _OUTCOMES.get(run.info.status, "unknown" if is_lost else "running")


def _fetch(
    client: Any, experiments: dict[str, str], now: datetime, listed: ListedRun
) -> TrackerRun:
    def history(name: str) -> Iterator[Any]:
        # The client's own get_metric_history never ends if the server repeats a page.
        page = client._tracking_client.store.get_metric_history
        return _pages(partial(page, listed.info.run_id, name, max_results=_READINGS_PER_PAGE))

    info = listed.info
    run = tracker_run(listed, history, experiments.get(info.experiment_id), now)
    if client.tracking_uri.startswith(("http://", "https://")):
        server = public_url(client.tracking_uri).rstrip("/")
        page = quote(f"experiments/{info.experiment_id}/runs/{info.run_id}")
        run.labels["tracker_url"] = f"{server}/#/{page}"
    return run


def tracker_run(
    listed: ListedRun,
    history: Callable[[str], Iterator[Any]],
    experiment: str | None,
    now: datetime,
) -> TrackerRun:
    """`history` gives a metric's points, each with its `timestamp`, `value` and `step`."""
    info = listed.info
    tags = {re.sub(r"[ .-]", "_", name.lower()): value for name, value in listed.tags.items()}
    run = TrackerRun(
        "mlflow",
        info.run_id,
        started_at=from_epoch(info.start_time / 1000),
        ended_at=_last_seen_at(listed),
        outcome=_outcome(listed, now),
        host=tags.get("host") or tags.get("hostname") or None,
        inside_id=tags.get("slurm_job_id") or tags.get("pod_name") or None,
        is_in_container="mlflow_docker_image_id" in tags,
        tags={key: value for key, value in listed.tags.items() if not key.startswith("mlflow.")},
        config=listed.params,
        labels={
            "name": info.run_name or None,
            "user": tags.get("mlflow_user")
            or (info.user_id if info.user_id != "unknown" else None)
            or None,
            "team": tags.get("team") or None,
            "experiment": experiment,
            "sweep": tags.get("sweep") or listed.tags.get(PARENT_TAG),
        },
    )
    for match in filter(None, map(GPU_KEY.fullmatch, listed.metrics)):
        column, scale = _COLUMNS[match[3]]
        for metric in history(match[0]):
            if ts := from_epoch(metric.timestamp / 1000):
                run.add_reading((match[1] or "", int(match[2])), ts, column, metric.value * scale)
    source = re.split(r"[/\\]", tags.get("mlflow_source_name", ""))[-1]
    run.scan.configure(flat_settings(listed.params), source if source.endswith(".py") else None)
    loss = main_loss(listed.metrics) if run.gpus or run.inside_id else None
    losses = history(loss) if loss else ()
    steps = [
        LoggedStep("step", STATED, each.step, each.timestamp, each.value)
        for each in losses
        if from_epoch(each.timestamp / 1000)
    ]
    if not any(each.step for each in steps):  # the program gave no steps
        steps = [each._replace(rank=LOG_CALLS, step=call) for call, each in enumerate(steps)]
    tracker_runs.take_history(run, steps)
    return run


COLLECTORS = (Collector(MlflowSource, _pull),)
