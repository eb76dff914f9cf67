"""What Events, Jobs and Kueue's Workloads say of pods that have been deleted."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from gpuledger.collectors.runs.kubernetes_owners import owners_of, subject_of
from gpuledger.collectors.runs.kubernetes_values import Object, parse_time, part
from gpuledger.models.database import Row

# An Event's reason and the start of its message. `unknown` gives the time of a stop, but no cause.
_POD_EVENTS = {
    ("Preempted", ""): "preempted",
    ("Evicted", ""): "preempted",
    ("Evict", ""): "preempted",
    ("ScaleDown", ""): "preempted",
    ("Stopped", "Preempted"): "preempted",
    ("TaintManagerEviction", "Marking for deletion"): "node_failure",
    ("DeadlineExceeded", ""): "timeout",
    ("Killing", "Stopping container"): "unknown",
}
_OWNER_EVENTS = {
    ("Stopped", "Preempted"): "preempted",
    ("DeadlineExceeded", ""): "timeout",
    ("BackoffLimitExceeded", ""): "failed",
    ("Completed", "Job completed"): "completed",
}
_TELLING_REASONS = (
    *(reason for reason, _ in (*_POD_EVENTS, *_OWNER_EVENTS)),
    *("Scheduled", "Started", "SuccessfulCreate"),
)
_KUEUE_EVICTIONS = {
    "Preempted": "preempted",
    "PodsReadyTimeout": "preempted",
    "AdmissionCheck": "preempted",
    "ClusterQueueStopped": "preempted",
    "LocalQueueStopped": "preempted",
    "NodeFailures": "node_failure",
    "DeactivatedDueToMaximumExecutionTimeExceeded": "timeout",
}


@dataclass(frozen=True)
class ScheduledPod:
    """A pod that Events show on a node."""

    uid: str
    namespace: str
    name: str
    host: str
    scheduled_at: datetime
    job: str | None

    def made_from(self, job: Object) -> Object:
        """The pod as its Job's template gives it."""
        template = part(job, "spec", "template")
        metadata = {
            **part(template, "metadata"),
            "uid": self.uid,
            "namespace": self.namespace,
            "name": self.name,
            "ownerReferences": [{"kind": "Job", "name": self.job}],
        }
        spec = {**part(template, "spec"), "nodeName": self.host}
        status = {"startTime": self.scheduled_at.isoformat()}
        return {"metadata": metadata, "spec": spec, "status": status}


def is_telling(event: Object) -> bool:
    return event.get("reason") in _TELLING_REASONS


def outcome_of_kueue_eviction(reason: object) -> str | None:
    """None where somebody deactivated or deleted the Workload."""
    return _KUEUE_EVICTIONS.get(str(reason).removeprefix("WorkloadEvictedDueTo"))


def stops_in(kind: str, item: Object) -> Iterator[Row]:
    """Rows of `pod_stops`."""
    metadata = part(item, "metadata")
    if kind == "Event":
        yield from _stops_in_event(item)
        return
    subjects = [subject_of(kind, metadata)] if kind == "Job" else owners_of(metadata)
    for condition in part(item, "status").get("conditions") or ():
        stopped_at = parse_time(condition.get("lastTransitionTime"))
        if condition.get("status") == "True" and stopped_at and (outcome := _outcome(condition)):
            for subject in subjects:
                yield {"subject": subject, "stopped_at": stopped_at, "outcome": outcome}


def scheduled_pods(events: Iterable[Object], since: datetime) -> list[ScheduledPod]:
    """Those that were given a node, or started on one, from `since` on."""
    jobs: dict[tuple[str, str], str] = {}
    found: dict[str, tuple[datetime, str, str, str]] = {}
    for event in events:
        about, message = part(event, "involvedObject"), str(event.get("message"))
        namespace, reason, host = str(about.get("namespace")), event.get("reason"), None
        if (about.get("kind"), reason) == ("Job", "SuccessfulCreate"):
            jobs[namespace, message.rpartition(" ")[2]] = str(about.get("name"))
        elif reason == "Scheduled" and (node := re.search(r" to (?:node )?(\S+)", message)):
            host = node[1]
        elif reason == "Started":  # a pod that names its own node is never scheduled
            host = part(event, "source").get("host") or event.get("reportingInstance")
        times = _times_of(event)
        # An Event's time may be rounded down to the second.
        if host and times and max(times) >= since.replace(microsecond=0):
            seen = (min(times), namespace, str(about.get("name")), str(host))
            uid = str(about.get("uid"))
            found[uid] = min(seen, found.get(uid, seen))
    return [
        ScheduledPod(uid, namespace, name, host, at, jobs.get((namespace, name)))
        for uid, (at, namespace, name, host) in found.items()
    ]


def _outcome(condition: Object) -> str | None:
    name, reason = condition.get("type"), condition.get("reason")
    if name == "Evicted":
        return outcome_of_kueue_eviction(reason)
    if name in ("Failed", "FailureTarget"):
        return "timeout" if reason == "DeadlineExceeded" else "failed"
    return "completed" if name == "Complete" else None


def _stops_in_event(event: Object) -> Iterator[Row]:
    about, message = part(event, "involvedObject"), str(event.get("message"))
    is_pod = about.get("kind") == "Pod"
    subject = str(about.get("uid")) if is_pod else subject_of(about.get("kind"), about)
    for (reason, start), outcome in (_POD_EVENTS if is_pod else _OWNER_EVENTS).items():
        if event.get("reason") == reason and message.startswith(start):
            for stopped_at in _times_of(event):
                yield {"subject": subject, "stopped_at": stopped_at, "outcome": outcome}


def _times_of(event: Object) -> list[datetime]:
    """A repeated Event keeps its first and last time."""
    texts = [event.get(key) for key in ("eventTime", "firstTimestamp", "lastTimestamp")]
    texts.append(part(event, "series").get("lastObservedTime"))
    # A pod's own times are whole seconds, and it must not seem to stop before it was scheduled.
    return sorted({each.replace(microsecond=0) for each in map(parse_time, texts) if each})
