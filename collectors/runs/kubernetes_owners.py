"""What a pod belongs to: its workload, the kind of work, its queue and its user."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from gpuledger.collectors.node.labels import kept_labels
from gpuledger.collectors.runs.kubernetes_values import Object, part
from gpuledger.models.database import Row

_JOBSET = "jobset.sigs.k8s.io/jobset-name"
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"
_KIND_LABELS = {
    "interactive": (
        "notebook-name",
        "component=singleuser-server",
        "workloadKind=InteractiveWorkload",
    ),
    "inference": (
        "serving.kserve.io/inferenceservice",
        "workloadKind=InferenceWorkload",
        _LEADER_WORKER_SET,
    ),
}
# The labels or annotations that state each column, best first.
_STATED_BY = {
    "user": ("user", "hub.jupyter.org/username", "owner"),
    "experiment": ("experiment",),
    "sweep": ("sweep", "katib.kubeflow.org/experiment"),
    "queue": (
        "kueue.x-k8s.io/queue-name",
        "kueue.x-k8s.io/local-queue-name",
        "volcano.sh/queue-name",
        "scheduling.volcano.sh/queue-name",
        "kai.scheduler/queue",
        "runai/queue",
        "yunikorn.apache.org/queue",
    ),
    "priority_class": ("kueue.x-k8s.io/priority-class",),
}
_LONGEST_HOSTNAME = 63
_LONGEST_CRON_DELAY_MINUTES = 31 * 24 * 60


def subject_of(kind: object, metadata: Object) -> str:
    """Identifies an owner by name, since labels such as a JobSet's give no uid."""
    return f"{metadata.get('namespace') or 'default'}/{kind}/{metadata.get('name')}"


def owners_of(metadata: Object) -> list[str]:
    references = [*(metadata.get("ownerReferences") or ())]
    if jobset := part(metadata, "labels").get(_JOBSET):
        references.append({"kind": "JobSet", "name": jobset})
    namespace = {"namespace": metadata.get("namespace")}
    return sorted({subject_of(each.get("kind"), {**each, **namespace}) for each in references})


def labels_of(item: Object) -> list[str]:
    return kept_labels(sorted(part(item, "metadata", "labels").items()))


def details_of(pod: Object, started_at: datetime, jobs: Mapping[str, Object]) -> Row:
    """`jobs` is by `subject_of`. Kueue's labels are on the Job, and may not reach its pods."""
    metadata, spec = part(pod, "metadata"), part(pod, "spec")
    labels, owners = part(metadata, "labels"), owners_of(metadata)
    job = next((jobs[each] for each in owners if each in jobs), {})
    job_labels = part(job, "metadata", "labels").items()
    notes = {key: value for key, value in job_labels if key.startswith("kueue.")}
    notes |= {**labels, **part(metadata, "annotations")}
    stated = {
        column: next((str(notes[key]) for key in keys if notes.get(key)), None)
        for column, keys in _STATED_BY.items()
    }
    if not stated["priority_class"] and spec.get("priorityClassName"):
        stated["priority_class"] = str(spec["priorityClassName"])
    marks = {*labels, *(f"{key}={value}" for key, value in labels.items())}
    kind = next((kind for kind, signs in _KIND_LABELS.items() if marks.intersection(signs)), None)
    owner: Object = next(iter(metadata.get("ownerReferences") or ()), {})
    workload = str(owner.get("name") or metadata["name"])
    if owner.get("kind") == "ReplicaSet":
        workload = workload.removesuffix(f"-{labels.get('pod-template-hash')}")
        kind = kind or "inference"
    elif owner.get("kind") == "Job":
        workload = _without_cron_time(workload, started_at)
    hostname = str(spec.get("hostname") or metadata["name"])[:_LONGEST_HOSTNAME].rstrip("-.")
    return {
        "workload": str(labels.get(_JOBSET) or labels.get(_LEADER_WORKER_SET) or workload),
        "kind": kind,
        "labels": labels_of(pod),
        "owners": owners,
        "hostname": None if hostname == metadata["name"] else hostname,
        **stated,
    }


def _without_cron_time(job: str, started_at: datetime) -> str:
    """A CronJob ends each Job's name with its due time, in minutes since 1970."""
    if named := re.fullmatch(r"(.+)-([0-9]{8})", job):
        minutes_late = started_at.replace(tzinfo=UTC).timestamp() / 60 - int(named[2])
        if -1 <= minutes_late <= _LONGEST_CRON_DELAY_MINUTES:
            return named[1]
    return job
