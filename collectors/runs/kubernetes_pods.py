"""Reads one snapshot of a pod. Its environment, arguments and messages are not kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuledger.collectors.node.failure_signatures import find_signature
from gpuledger.collectors.runs.kubernetes_events import outcome_of_kueue_eviction
from gpuledger.collectors.runs.kubernetes_gpus import gpus_of_container, is_sidecar
from gpuledger.collectors.runs.kubernetes_values import (
    Object,
    condition_of,
    container_statuses,
    latest_time,
    name_of,
    parse_time,
    part,
)
from gpuledger.models.database import Row

_MAX_RESTARTS = 10**9
_LAST_PHASES = ("Succeeded", "Failed")
_STOP_REASONS = {
    "PreemptionByScheduler": "preempted",
    "PreemptionByKubeScheduler": "preempted",
    "Preempting": "preempted",
    "EvictionByEvictionAPI": "preempted",
    "Evicted": "preempted",
    "TerminationByKubelet": "preempted",
    "Shutdown": "preempted",
    "NodeShutdown": "preempted",
    "Terminated": "preempted",
    "DeletionByTaintManager": "node_failure",
    "DeletionByPodGC": "node_failure",
    "NodeLost": "node_failure",
    "DeadlineExceeded": "timeout",
}
_WORST_FIRST = (
    "gpu_oom",
    "host_oom",
    *_STOP_REASONS.values(),
    "cancelled",
    "failed",
    "unknown",
    "running",
    "completed",
)


@dataclass(frozen=True)
class EndedContainer:
    namespace: str
    pod: str
    pod_uid: str
    host: str
    container: str
    started_at: datetime | None
    is_previous: bool

    @property
    def key(self) -> str:
        return f"{self.pod_uid}/{self.container}/{self.started_at}"


LogReader = Callable[[EndedContainer], bool]
"""Reads the container's log, and tells whether it ends in a GPU OOM."""


@dataclass(frozen=True)
class PodSnapshot:
    pod: Row
    containers: list[Row]


def no_log(ended: EndedContainer) -> bool:
    return False


def read_pod(
    pod: Object, listed_at: datetime, read_log: LogReader = no_log, is_deleted: bool = False
) -> PodSnapshot:
    """For a pod that has a node. `is_deleted` means that this state was its last."""
    metadata, status = part(pod, "metadata"), part(pod, "status")
    name, namespace = name_of(pod), str(metadata.get("namespace") or "default")
    host = str(pod["spec"]["nodeName"])
    scheduled_at = _changed_at(pod, "PodScheduled") or parse_time(status.get("startTime"))
    created_at = parse_time(metadata.get("creationTimestamp"))
    if not (scheduled_at or created_at):
        raise ValueError("it has no start time")
    uid = str(metadata.get("uid") or f"{namespace}/{name}")
    stop = _stop_of(pod)
    containers, current = [], []
    for container, is_init in _working_containers(pod):
        has_set_up = is_init and part(container, "state", "terminated").get("exitCode") == 0
        reader = no_log if has_set_up else read_log
        starts = list(_starts(container, (namespace, name, uid, host), stop, reader))
        containers += [{**start, "pod_uid": uid} for start in starts if start["started_at"]]
        current += [
            start for start in starts[-1:] if not (is_init and start["outcome"] == "completed")
        ]
    is_finished, ended_at = is_deleted or status.get("phase") in _LAST_PHASES, finished_at(pod)
    if stop and stop.outcome == "node_failure" and not ended_at:
        # With its node gone, nothing reports its end, and it may be listed for ever.
        is_finished, ended_at = True, _changed_at(pod, "Ready", "False") or stop.at
    seen_at = latest_time(pod) if is_finished else listed_at
    if is_deleted and not ended_at:  # it was deleted by force, before its node could report
        seen_at = max(filter(None, (seen_at, _deleted_at(metadata))))
        stop = stop or _Stop("unknown")
    row = {
        "pod_uid": uid,
        "namespace": namespace,
        "pod": name,
        "created_at": created_at,
        "scheduled_at": scheduled_at or created_at,
        "seen_at": seen_at,
        "ended_at": ended_at,
        "is_finished": is_finished,
        **_latest_outcome(current, stop, status.get("phase")),
    }
    return PodSnapshot(row, containers)


@dataclass(frozen=True)
class _Stop:
    """Something other than its own program ended the pod."""

    outcome: str
    at: datetime | None = None
    """Containers that ended before this time ended by themselves."""


def _condition(pod: Object, name: str, value: str) -> Object:
    condition = condition_of(pod, name)
    return condition if condition.get("status") == value else {}


def _changed_at(pod: Object, name: str, value: str = "True") -> datetime | None:
    return parse_time(_condition(pod, name, value).get("lastTransitionTime"))


def _stop_of(pod: Object) -> _Stop | None:
    metadata, status = part(pod, "metadata"), part(pod, "status")
    if status.get("reason") == "Evicted" and "exceeds the" in (status.get("message") or ""):
        return _Stop("failed")  # it filled its own disk
    if outcome := _STOP_REASONS.get(status.get("reason") or ""):
        return _Stop(outcome)
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        outcome = _STOP_REASONS.get(disruption.get("reason") or "", "preempted")
        # The kubelet may write its condition only after it has killed the containers.
        is_late = disruption.get("reason") == "TerminationByKubelet"
        return _Stop(outcome, None if is_late else _changed_at(pod, "DisruptionTarget"))
    eviction = _condition(pod, "TerminationTarget", "True")
    if outcome := outcome_of_kueue_eviction(eviction.get("reason")):
        return _Stop(outcome, _changed_at(pod, "TerminationTarget"))
    deleted_at = _deleted_at(metadata)
    return _Stop("cancelled", deleted_at) if deleted_at else None


def _deleted_at(metadata: Object) -> datetime | None:
    deadline = parse_time(metadata.get("deletionTimestamp"))
    grace = timedelta(seconds=int(metadata.get("deletionGracePeriodSeconds") or 0))
    return deadline - grace if deadline else None


def _working_containers(pod: Object) -> Iterator[tuple[Object, bool]]:
    """The statuses of the containers that decide an attempt, and whether each is an init one.

    A proxy or log shipper beside the GPU's container may restart without harming it.
    """
    spec = part(pod, "spec")
    apps, inits = spec.get("containers") or [], spec.get("initContainers") or []
    lasting = [*apps, *filter(is_sidecar, inits)]
    workers = {each["name"] for each in list(filter(gpus_of_container, lasting)) or apps[:1]}
    setups = {each["name"] for each in inits if not is_sidecar(each)}
    for status in container_statuses(pod):
        if status["name"] in workers | setups:
            yield status, status["name"] in setups


def _starts(
    container: Object, pod: tuple[str, str, str, str], stop: _Stop | None, read_log: LogReader
) -> Iterator[Row]:
    """The one or two starts that a container's status shows, the earlier first."""
    previous = part(container, "lastState", "terminated")
    terminated = part(container, "state", "terminated")
    current = terminated or part(container, "state", "running")
    # The count rises at the next start, so during a back-off it is still that of the last one.
    count = int(container.get("restartCount") or 0)
    if not 0 <= count <= _MAX_RESTARTS:
        raise ValueError("its restartCount is out of range")
    for state, number in ((previous, count - bool(current)), (current, count)):
        if not state:
            continue
        ended_at = parse_time(state.get("finishedAt"))
        started_at = parse_time(state.get("startedAt")) or ended_at
        outcome = None
        if state is previous or terminated:
            ended = EndedContainer(*pod, container["name"], started_at, state is previous)
            is_stopped = (
                state is current and stop and not (stop.at and ended_at and ended_at < stop.at)
            )
            outcome = _outcome_of(state, stop if is_stopped else None, read_log(ended))
        yield {
            "container": str(container["name"]),
            "restart_number": max(number, 0),
            "started_at": started_at,
            "ended_at": ended_at,
            "outcome": outcome,
            "exit_code": None if state.get("exitCode") is None else str(state["exitCode"]),
        }


def _outcome_of(state: Object, stop: _Stop | None, has_oom_in_log: bool) -> str:
    if state.get("reason") == "OOMKilled":
        return "host_oom"
    if stop:
        return stop.outcome
    if state.get("exitCode") == 0:
        return "completed"
    is_oom = has_oom_in_log or _shows_gpu_oom(state.get("message") or "")
    return "gpu_oom" if is_oom else "failed"


def _shows_gpu_oom(text: str) -> bool:
    signature = find_signature(text.splitlines())
    return signature is not None and signature[0] == "gpu_oom"


def finished_at(pod: Object) -> datetime | None:
    """None unless every container shows its end: an earlier restart's is not the pod's."""
    if part(pod, "status").get("phase") not in _LAST_PHASES:
        return None
    states = [part(each, "state") for each in container_statuses(pod)]
    started = [state for state in states if state and not state.get("waiting")]
    times = [parse_time(part(state, "terminated").get("finishedAt")) for state in started]
    return max(filter(None, times)) if times and all(times) else None


def _latest_outcome(current: list[Row], stop: _Stop | None, phase: object) -> Row:
    going_on = {"Succeeded": "completed", "Failed": "failed"}.get(str(phase), "running")
    going_on = stop.outcome if stop else going_on
    ends = [
        {"outcome": start["outcome"] or going_on, "exit_code": start["exit_code"]}
        for start in current
    ]
    return min(
        ends,
        key=lambda end: _WORST_FIRST.index(end["outcome"]),
        default={"outcome": going_on},
    )
