"""What the labels of a dcgm-exporter series say: which GPU it is, and who holds it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.collectors.parsing.gpu_shares import RESERVATION_NAMESPACES
from gpuledger.collectors.telemetry.common import MAX_GPU_INDEX
from gpuledger.models.database import Row

Labels = Mapping[str, str]

_EXPORTER = re.compile("dcgm[-_]?exporter|nvidia-dcgm")
_CONTAINER_ID = re.compile("[0-9a-f]{12}")
_NODE_LABELS = ("exported_node", "node", "kubernetes_node", "node_name", "nodename")
_HOSTNAME_LABELS = ("exported_Hostname", "exported_hostname", "Hostname", "hostname")


@dataclass(frozen=True)
class Hosts:
    """How to tell a series' host."""

    label: str | None = None
    nodes_of_pods: Mapping[str, str] = field(default_factory=dict)
    given: str | None = None
    fallback: str | None = None

    def of(self, labels: Labels) -> str | None:
        if self.given or self.label:
            return self.given or labels.get(self.label or "")
        name = _first(labels, *_NODE_LABELS, *_HOSTNAME_LABELS)
        if name and not _CONTAINER_ID.fullmatch(name):
            return self.nodes_of_pods.get(name, name)
        target = re.sub(r":\d+$", "", labels.get("instance", ""))
        is_local = target in ("localhost", "127.0.0.1")
        return (None if is_local else target) or name or self.fallback


def names_an_exporter(name: str) -> bool:
    return bool(_EXPORTER.search(name))


def gpu_of(labels: Labels, hosts: Hosts) -> Row | None:
    host, index = hosts.of(labels), _first(labels, "gpu", "gpu_index") or ""
    if not (host and re.fullmatch("[0-9]{1,4}", index) and int(index) <= MAX_GPU_INDEX):
        return None
    return {
        "host": host,
        "gpu_index": int(index),
        "gpu_uuid": _first(labels, "UUID", "uuid"),
        "mig_slice": _first(labels, "GPU_I_ID"),
        "mig_profile": _first(labels, "GPU_I_PROFILE"),
        "gpu_model": _first(labels, "modelName"),
    }


def exporter_pods(series: Sequence[Labels]) -> set[str]:
    """Where Prometheus renamed a workload's label to `exported_pod`, `pod` is the exporter."""
    jobs = {labels.get("job") for labels in series if labels.get("exported_pod")}
    return {labels["pod"] for labels in series if "pod" in labels and labels.get("job") in jobs}


def holder_of(labels: Labels, exporters: set[str]) -> Row:
    pod = namespace = uid = None
    if labels.get("exported_pod"):
        pod, namespace = labels["exported_pod"], _first(labels, "exported_namespace", "namespace")
    elif labels.get("pod_namespace"):
        pod, namespace = _first(labels, "pod_name"), labels["pod_namespace"]
    elif labels.get("pod") and not (labels["pod"] in exporters or _is_the_target(labels)):
        pod, namespace = labels["pod"], _first(labels, "namespace")
    if namespace in RESERVATION_NAMESPACES:
        pod = namespace = None
    if pod:
        uid = _first(labels, "exported_pod_uid", "pod_uid")
    job = _first(labels, "exported_hpc_job", "hpc_job")
    # Some sites' mapping files hold 0 for a free GPU.
    return {
        "pod": pod,
        "namespace": namespace,
        "pod_uid": uid,
        "slurm_job_id": None if job == "0" else job,
    }


def _is_the_target(labels: Labels) -> bool:
    """A free GPU has no pod label of its own, so Prometheus gives it the exporter's."""
    pod, service = labels["pod"], labels.get("service")
    return (
        names_an_exporter(f"{pod} {labels.get('container')}")
        or pod == _first(labels, *_HOSTNAME_LABELS)
        or bool(service and re.fullmatch(f"{re.escape(service)}-[a-z0-9]{{5}}", pod))
    )


def _first(labels: Labels, *names: str) -> str | None:
    """An empty label is an absent one."""
    return next(filter(None, map(labels.get, names)), None)
