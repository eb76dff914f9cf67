"""Reads one snapshot of a pod. Its environment, arguments and messages are not kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuledger.collectors.node.failure_signatures import find_signature
from gpuledger.collectors.parsing.gpu_shares import RESERVATION_NAMESPACES
from gpuledger.collectors.runs.kubernetes_gpus import gpus_of_container, is_sidecar, request_of
from gpuledger.collectors.runs.kubernetes_values import (
    Object,
    container_statuses,
    latest_time,
    name_of,
    parse_time,
    part,
)
from gpuledger.models.database import Row

_MAX_RESTARTS = 10**9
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
    "running",
    "completed",
)
_KIND_LABELS = {
    "interactive": (
        "notebook-name",
        "component=singleuser-server",
        "workloadKind=InteractiveWorkload",
    ),
    "inference": ("serving.kserve.io/inferenceservice", "workloadKind=InferenceWorkload"),
}
_DETAIL_KEYS = {
    "user": ("user", "hub.jupyter.org/username", "owner"),
    "experiment": ("experiment",),
    "sweep": ("sweep", "katib.kubeflow.org/experiment"),
}


@dataclass(frozen=True)
class Failure:
    """A container that failed with no cause in the pod's status. Its log may show one."""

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


LogReader = Callable[[Failure], str]


@dataclass(frozen=True)
class PodSnapshot:
    pod: Row
    containers: list[Row]


def read_pod(pod: Object, listed_at: datetime, read_log: LogReader) -> PodSnapshot | None:
    """None for a pod that holds no GPU."""
    metadata, status = part(pod, "metadata"), part(pod, "status")
    name, namespace = name_of(pod), str(metadata.get("namespace") or "default")
    host, request = part(pod, "spec").get("nodeName"), request_of(pod)
    if not (host and request) or namespace in RESERVATION_NAMESPACES:
        return None
    scheduled_at = _changed_at(pod, "PodScheduled") or parse_time(status.get("startTime"))
    created_at = parse_time(metadata.get("creationTimestamp"))
    if not (scheduled_at or created_at):
        raise ValueError("it has no start time")
    uid = str(metadata.get("uid") or f"{namespace}/{name}")
    stop = _stop_of(pod)
    containers, current = [], []
    for container, is_init in _working_containers(pod):
        starts = list(_starts(container, (namespace, name, uid, host), stop, read_log))
        containers += [{**start, "pod_uid": uid} for start in starts if start["started_at"]]
        current += [
            start for start in starts[-1:] if not (is_init and start["outcome"] == "completed")
        ]
    is_finished = status.get("phase") in ("Succeeded", "Failed")
    ended_at = _finished_at(pod) if is_finished else None
    if stop and stop.outcome == "node_failure" and not ended_at:
        # With its node gone, nothing reports its end, and it may be listed for ever.
        is_finished, ended_at = True, _changed_at(pod, "Ready", "False") or stop.at
    row = {
        "pod_uid": uid,
        "namespace": namespace,
        "pod": name,
        "host": str(host),
        "gpu_count": request.count,
        "gpu_share": request.share,
        "resource": request.resource,
        "created_at": created_at,
        "scheduled_at": scheduled_at or created_at,
        "seen_at": latest_time(pod) if is_finished else listed_at,
        "ended_at": ended_at,
        "is_finished": is_finished,
        **_latest_outcome(current, stop, status.get("phase")),
        **_details(metadata),
    }
    return PodSnapshot(row, containers)


@dataclass(frozen=True)
class _Stop:
    """Something other than its own program ended the pod."""

    outcome: str
    at: datetime | None = None
    """Containers that ended before this time ended by themselves."""


def _condition(pod: Object, name: str, value: str) -> Object:
    conditions = part(pod, "status").get("conditions") or ()
    wanted = (
        each for each in conditions if (each.get("type"), each.get("status")) == (name, value)
    )
    return next(wanted, {})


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
    if deadline := parse_time(metadata.get("deletionTimestamp")):
        grace = timedelta(seconds=int(metadata.get("deletionGracePeriodSeconds") or 0))
        return _Stop("cancelled", deadline - grace)
    return None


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
            failure = Failure(*pod, container["name"], started_at, state is previous)
            is_stopped = (
                state is current and stop and not (stop.at and ended_at and ended_at < stop.at)
            )
            outcome = _outcome_of(state, stop if is_stopped else None, failure, read_log)
        yield {
            "container": str(container["name"]),
            "restart_number": max(number, 0),
            "started_at": started_at,
            "ended_at": ended_at,
            "outcome": outcome,
            "exit_code": None if state.get("exitCode") is None else str(state["exitCode"]),
        }


def _outcome_of(state: Object, stop: _Stop | None, failure: Failure, read_log: LogReader) -> str:
    if state.get("reason") == "OOMKilled":
        return "host_oom"
    if stop:
        return stop.outcome
    if state.get("exitCode") == 0:
        return "completed"
    is_oom = _shows_gpu_oom(state.get("message") or "") or _shows_gpu_oom(read_log(failure))
    return "gpu_oom" if is_oom else "failed"


def _shows_gpu_oom(text: str) -> bool:
    signature = find_signature(text.splitlines())
    return signature is not None and signature[0] == "gpu_oom"


def _finished_at(pod: Object) -> datetime | None:
    """None unless every container shows its end: an earlier restart's is not the pod's."""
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


def _details(metadata: Object) -> Row:
    labels = part(metadata, "labels")
    notes = {**labels, **part(metadata, "annotations")}
    pairs = sorted(f"{key}={value}" for key, value in labels.items())
    owner: Object = next(iter(metadata.get("ownerReferences") or ()), {})
    workload = str(owner.get("name") or metadata["name"])
    marks = {*labels, *pairs}
    kind = next((kind for kind, signs in _KIND_LABELS.items() if marks.intersection(signs)), None)
    if owner.get("kind") == "ReplicaSet":
        workload = workload.removesuffix(f"-{labels.get('pod-template-hash')}")
        kind = kind or "inference"
    stated = {
        column: next((str(notes[key]) for key in keys if notes.get(key)), None)
        for column, keys in _DETAIL_KEYS.items()
    }
    return {"workload": workload, "kind": kind, "labels": pairs, **stated}
