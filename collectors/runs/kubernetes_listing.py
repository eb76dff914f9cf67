"""Turns a listing of pods, nodes and the objects around them into rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from gpuledger.collectors.parsing.gpu_shares import RESERVATION_NAMESPACES
from gpuledger.collectors.runs import kubernetes_claims
from gpuledger.collectors.runs.kubernetes_claims import Claims, UnreadClaimError
from gpuledger.collectors.runs.kubernetes_events import scheduled_pods, stops_in
from gpuledger.collectors.runs.kubernetes_gpus import (
    GpuRequest,
    gpus_of_node,
    has_lost_its_gpus,
    request_of,
    unread_resources,
)
from gpuledger.collectors.runs.kubernetes_owners import details_of, labels_of, subject_of
from gpuledger.collectors.runs.kubernetes_pods import LogReader, no_log, read_pod
from gpuledger.collectors.runs.kubernetes_values import (
    MALFORMED,
    Object,
    condition_of,
    name_of,
    parse_time,
    part,
)
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.stored.clusters import NODE_STATES, UNREAD_REQUESTS
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.kubernetes import (
    CONTAINER_SIGHTINGS,
    NODE_SIGHTINGS,
    POD_SIGHTINGS,
    POD_STOPS,
)

FORMAT = "kubernetes"
LABEL = "Kubernetes listing"
_WITH_STOPS = ("Job", "Workload", "Event")
KINDS = (*kubernetes_claims.KINDS, *_WITH_STOPS, "Namespace", "Node", "Pod")
"""In the order of reading."""

_CLAIM = "a resource claim (DRA)"


class Listing:
    def __init__(
        self,
        cluster: str | None = None,
        read_log: LogReader = no_log,
        claimed: Mapping[str, GpuRequest] | None = None,
        deleted_uids: Collection[str] = (),
    ) -> None:
        self._cluster, self._read_log, self._deleted_uids = cluster, read_log, deleted_uids
        self._jobs: dict[str, Object] = {}
        self._namespace_labels: dict[str, list[str]] = {}
        self.claims = Claims(claimed or {})
        self.tables: defaultdict[Table, list[Row]] = defaultdict(list)
        self.faults: list[str] = []
        """One for each object that could not be read."""
        self.holders: dict[str, list[str]] = {}
        """For each pod that still holds GPUs, by uid: its node, its name and its owners."""
        self.finished_uids: set[str] = set()
        self.node_states: set[tuple[str, str]] = set()
        """Each node that is down or drained now, and which."""
        self.ready_since: dict[str, datetime | None] = {}

    def add_objects(self, objects: Mapping[str, list[Object]], listed_at: datetime) -> None:
        for kind in KINDS:
            for item in objects.get(kind, ()):
                with self._noting_faults(kind, item):
                    self._add(kind, item, listed_at)

    def add_earlier_states(self, pods: Iterable[Object], listed_at: datetime) -> None:
        """Takes only their containers' starts and ends."""
        known_uids = self.holders.keys() | self.finished_uids
        for pod in pods:
            with self._noting_faults("Pod", pod):
                if pod["metadata"]["uid"] in known_uids:
                    self.tables[CONTAINER_SIGHTINGS] += read_pod(pod, listed_at).containers

    def add_pods_in_events(
        self,
        objects: Mapping[str, list[Object]],
        known_uids: Collection[str],
        since: datetime | None,
        listed_at: datetime,
    ) -> None:
        """Pods that came and went. Only a Job that is still there shows what they asked for."""
        gpu_hosts = {row["host"] for row in self.tables[HOST_RECORDS]}
        with self._noting_faults("Event", {}):
            for pod in scheduled_pods(objects.get("Event", ()), since or datetime.min):
                if pod.uid in known_uids or pod.scheduled_at > listed_at:
                    continue
                job = self._jobs.get(subject_of("Job", {**vars(pod), "name": pod.job}))
                if job:
                    self._add_pod(pod.made_from(job), pod.scheduled_at)
                    may_have_held = self.holders.pop(pod.uid, None) is not None
                else:
                    may_have_held = pod.host in gpu_hosts or not gpu_hosts
                if since and may_have_held:
                    self.add_unseen(pod.host, pod.name, max(since, pod.scheduled_at), listed_at)

    def add_unseen(self, host: str, pod: str, since: datetime | None, until: datetime) -> None:
        """The pod may have held GPUs then, so its node's must not be called free."""
        span = {"started_at": since, "ended_at": until}
        self.tables[UNREAD_REQUESTS].append({**self._place(host), "run_id": pod, **span})

    def add_node_state(self, host: str, state: str, since: datetime, until: datetime) -> None:
        span = {"started_at": min(since, until), "ended_at": until}
        self.tables[NODE_STATES].append({**self._place(host), "state": state, **span})

    def warnings(self, unread: list[Row]) -> list[str]:
        skipped = f"skipped {len(self.faults):,} of its objects, such as"
        warnings = [f"{skipped} {fault}." for fault in self.faults[:1]]
        for request in sorted({row["request"] for row in unread if row.get("request")}):
            fix = "DCGM's labels or the agent can show their GPUs"
            if request == _CLAIM:
                fix = (
                    f"List {', '.join(f'{kind.lower()}s' for kind in kubernetes_claims.KINDS)} too"
                )
            warnings.append(
                f"some pods ask for {request}, which could not be read, so free GPUs on their "
                f"nodes are unobserved. {fix}."
            )
        return warnings

    @contextmanager
    def _noting_faults(self, kind: str, item: Object) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            metadata = item.get("metadata")
            name = metadata.get("name") if isinstance(metadata, dict) else None
            cause = error if type(error) is ValueError else "it is not laid out as the API's are"
            self.faults.append(f"{kind.lower()} {str(name)[:80]!r}: {cause}")

    def _place(self, host: str) -> Row:
        return {"cluster": self._cluster, "host": host}

    def _add(self, kind: str, item: Object, listed_at: datetime) -> None:
        if kind == "Pod":
            self._add_pod(item, listed_at)
        elif kind == "Node":
            self._add_node(item, listed_at)
        elif kind == "Namespace":
            self._namespace_labels[name_of(item)] = labels_of(item)
        elif kind in _WITH_STOPS:
            stops = [{**stop, "cluster": self._cluster} for stop in stops_in(kind, item)]
            self.tables[POD_STOPS] += stops
            if kind == "Job":
                self._jobs[subject_of(kind, item["metadata"])] = item
        else:
            self.claims.add(kind, item)

    def _add_pod(self, pod: Object, listed_at: datetime) -> None:
        metadata, host = part(pod, "metadata"), part(pod, "spec").get("nodeName")
        name_of(pod)
        if not host or metadata.get("namespace") in RESERVATION_NAMESPACES:
            return
        request, unread = request_of(pod), unread_resources(pod)
        try:
            request = request or self.claims.request_of(pod)
        except UnreadClaimError:
            unread.append(_CLAIM)
        if not (request or unread):
            return
        is_deleted = metadata.get("uid") in self._deleted_uids
        snapshot = read_pod(pod, listed_at, self._read_log if request else no_log, is_deleted)
        row = {**snapshot.pod, **self._place(str(host))}
        row |= details_of(pod, row["scheduled_at"], self._jobs)
        row["namespace_labels"] = self._namespace_labels.get(row["namespace"])
        if row["is_finished"]:
            self.finished_uids.add(row["pod_uid"])
        else:
            self.holders[row["pod_uid"]] = [row["host"], row["pod"], *row["owners"]]
        if request:
            self.tables[POD_SIGHTINGS].append(row | request.as_row())
            self.tables[CONTAINER_SIGHTINGS] += snapshot.containers
        if is_deleted and not (row["ended_at"] or metadata.get("deletionTimestamp")):
            self.add_unseen(row["host"], row["pod"], row["seen_at"], listed_at)
        until = max(row["ended_at"] or row["seen_at"], row["scheduled_at"])
        span = {"run_id": row["pod"], "started_at": row["scheduled_at"], "ended_at": until}
        self.tables[UNREAD_REQUESTS] += [
            {**self._place(row["host"]), **span, "request": each, "pod_uid": row["pod_uid"]}
            for each in unread
        ]

    def _add_node(self, node: Object, listed_at: datetime) -> None:
        host = name_of(node)
        gpus, claimable = gpus_of_node(node), self.claims.gpus_of_host(host)
        if claimable and not (gpus and gpus.shares):
            gpus = claimable
        if gpus or has_lost_its_gpus(node):
            self._add_downtime(host, node, listed_at)
        if gpus is None:
            return
        row = {**self._place(host), "gpu_count": gpus.count, "gpu_model": gpus.model}
        self.tables[NODE_SIGHTINGS] += [
            {**row, "seen_at": listed_at, "resource": resource, "gpu_share": share}
            for resource, share in (gpus.shares | gpus.memory_share).items()
        ]
        self.tables[HOST_RECORDS].append(
            {
                **row,
                "origin": "kubernetes",
                # GPUs that are offered under an unknown name may be held by pods that are not read.
                "cluster": self._cluster if gpus.shares else None,
                "resource_id": str(part(node, "spec").get("providerID") or "") or None,
                "is_observed": True,
                "valid_from": parse_time(node["metadata"].get("creationTimestamp")) or listed_at,
                "valid_to": listed_at,
            }
        )

    def _add_downtime(self, host: str, node: Object, listed_at: datetime) -> None:
        spec, ready, states = part(node, "spec"), condition_of(node, "Ready"), {}
        changed_at = parse_time(ready.get("lastTransitionTime"))
        if ready.get("status") in ("False", "Unknown"):
            states["node_down"] = changed_at
        else:
            self.ready_since[host] = changed_at
        if spec.get("unschedulable"):
            taints = {each.get("key"): each.get("timeAdded") for each in spec.get("taints") or ()}
            states["drained"] = parse_time(taints.get("node.kubernetes.io/unschedulable"))
        for state, since in states.items():
            self.add_node_state(host, state, since or listed_at, listed_at)
            self.node_states.add((host, state))
