"""Polls a cluster: lists what is there, and finds out what happened since the last poll.

The API server replays recent changes to pods exactly. Once it has forgotten them, Events show
which nodes had a pod that came and went. With neither, the time between the polls is not covered.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple
from datetime import datetime, timedelta
from typing import Any

from gpuledger.collectors.clients.http import RefusedError
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.runs.kubernetes_client import (
    EXPIRED,
    FORBIDDEN,
    NOT_FOUND,
    Api,
    PodList,
    plural_of,
)
from gpuledger.collectors.runs.kubernetes_events import is_telling
from gpuledger.collectors.runs.kubernetes_gpus import GpuRequest
from gpuledger.collectors.runs.kubernetes_listing import FORMAT, LABEL, Listing
from gpuledger.collectors.runs.kubernetes_logs import Logs
from gpuledger.collectors.runs.kubernetes_replay import Replay
from gpuledger.collectors.runs.kubernetes_values import Object
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import KubernetesSource
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.kubernetes import POD_LISTINGS, POD_SIGHTINGS, POD_STOPS
from gpuledger.models.stored.runs import SCHEDULER_WINDOWS

# Events prove nothing over a longer gap: they are kept for an hour, and on some clusters for less.
LONGEST_CLOSE_GAP = timedelta(minutes=15)

# Most of a large cluster's pods need not be kept in memory.
_MENTIONS_GPUS = re.compile(r"(?i)gpu|cuda|nvidia\.com/|resourceClaims")
_COST_OF_REFUSAL = {
    "Node": "a time-sliced GPU counts as a whole one and nodes are not matched to the bill",
    "Event": "a pod that comes and goes between polls may be missed",
    "Job": "a Job that passes its deadline shows as cancelled",
    "Workload": "a Job that Kueue preempts may show as cancelled",
}


def _may_hold_gpus(pod: Object) -> bool:
    return bool(_MENTIONS_GPUS.search(json.dumps(pod)))


class _Poll:
    def __init__(self, api: Api, source: KubernetesSource, pull: Pull) -> None:
        self._api, self._source, self._pull = api, source, pull
        self._before: dict[str, Any] = pull.cursor or {}
        self._namespaces = source.namespaces or ("",)
        self._cluster = source.cluster or pull.name
        listed_at = self._before.get("listed_at")
        self._since = datetime.fromisoformat(listed_at) if listed_at else None
        self._unlisted_kinds: set[str] = set()

    def batch(self) -> Batch:
        lists = [self._api.pods(namespace, _may_hold_gpus) for namespace in self._namespaces]
        listed_uids = set().union(*(each.uids for each in lists))
        replay = self._replay(lists)
        objects = self._objects_beside(replay.merged_with(lists), is_replayed=replay.is_whole)
        # Logs are read only once every page is in, since a page's token soon expires.
        readable_uids = listed_uids if self._source.read_logs else set()
        logs = Logs(self._api, self._pull, self._before.get("logs_read", []), readable_uids)
        claimed = {uid: GpuRequest(*each) for uid, each in self._before.get("claimed", {}).items()}
        listing = Listing(self._cluster, logs.ends_in_gpu_oom, claimed, replay.deleted_uids)
        listing.add_objects(objects, self._pull.now)
        listing.add_earlier_states(replay.earlier_states(), self._pull.now)
        holders = self._before.get("holders", {})
        if self._since and not replay.is_whole:
            known_uids = {*listed_uids, *replay.deleted_uids, *holders, *self._before["finished"]}
            listing.add_pods_in_events(objects, known_uids, self._since, self._pull.now)
        self._mark_vanished(listing, holders)
        self._extend_downtime(listing)
        self._mark_covered(listing, replay.is_whole)
        cursor = {
            "listed_at": self._pull.now.isoformat(),
            "versions": {each.namespace: each.version for each in lists},
            "holders": {uid: each for uid, each in listing.holders.items() if uid in listed_uids},
            "claimed": {uid: astuple(each) for uid, each in listing.claims.requests.items()},
            "finished": sorted(listing.finished_uids & listed_uids),
            "logs_read": sorted(logs.done),
            "node_states": sorted(listing.node_states),
        }
        return Batch(rows=self._new_rows(listing, logs, holders), cursor=cursor)

    def _replay(self, lists: list[PodList]) -> Replay:
        replay = Replay(is_whole=True)
        for each in lists:
            since = self._before.get("versions", {}).get(each.namespace)
            if since is None:
                return Replay(is_whole=False)
            try:
                for change, pod in self._api.pod_changes(since, each):
                    if _may_hold_gpus(pod):
                        replay.add(change, pod)
            except GpuledgerError as error:
                # The listing is still stored: a proxy may never let a watch through.
                replay.is_whole = False
                status = error.status if isinstance(error, RefusedError) else None
                if status != EXPIRED:
                    fix = "Allow `watch` on pods." if status == FORBIDDEN else error
                    self._pull.warn(
                        f"source {self._pull.name} could not watch pods, so a pod that comes and "
                        f"goes between polls may be missed. {fix}"
                    )
                    break
        return replay

    def _objects_beside(self, pods: list[Object], is_replayed: bool) -> dict[str, list[Object]]:
        """The pods, and the other kinds of object that this poll needs."""
        # If time for logs runs out, those of failures have been read.
        pods = sorted(pods, key=lambda pod: '"Succeeded"' in json.dumps(pod.get("status")))
        objects = defaultdict(list, Pod=pods, Node=self._list("Node", ("",)))
        objects["ResourceSlice"] = self._list("ResourceSlice", ("",))
        objects["Namespace"] = self._list("Namespace", ("",)) if pods else []
        text = json.dumps(pods)
        has_gap = bool(self._since) and not is_replayed
        needs_causes = has_gap or '"deletionTimestamp"' in text
        is_needed = {
            "ResourceClaim": has_gap or '"resourceClaims"' in text,
            "ResourceClaimTemplate": has_gap or '"resourceClaims"' in text,
            "Job": has_gap or '"Job"' in text,
            "Event": needs_causes,
        }
        for kind in filter(is_needed.__getitem__, is_needed):
            objects[kind] = self._list(kind, self._namespaces)
        if needs_causes and "kueue.x-k8s.io/" in text + json.dumps(objects["Job"]):
            objects["Workload"] = self._list("Workload", self._namespaces)
        return objects

    def _list(self, kind: str, namespaces: tuple[str, ...]) -> list[Object]:
        try:
            found = (item for each in namespaces for item in self._api.objects(kind, each))
            return [item for item in found if kind != "Event" or is_telling(item)]
        except RefusedError as error:
            if error.status != FORBIDDEN and (error.status != NOT_FOUND or kind == "Node"):
                raise
            self._unlisted_kinds.add(kind)
            # A claim that cannot be listed is reported with the pod that makes it.
            if error.status == FORBIDDEN and kind in _COST_OF_REFUSAL:
                self._pull.warn(
                    f"source {self._pull.name} may not list {plural_of(kind)}, so "
                    f"{_COST_OF_REFUSAL[kind]}. Allow `list` on {plural_of(kind)}."
                )
            return []

    def _mark_vanished(self, listing: Listing, holders: dict[str, Any]) -> None:
        """A pod that left no last state held its GPUs for an unknown part of the gap."""
        for uid in sorted(holders.keys() - listing.holders.keys() - listing.finished_uids):
            host, pod, *_ = holders[uid]
            listing.add_unseen(host, pod, self._since, self._pull.now)

    def _extend_downtime(self, listing: Listing) -> None:
        """A node that is ready again shows only since when, and a cordon may show no time."""
        if not (since := self._since):
            return
        now = self._pull.now
        for host, state in self._before.get("node_states", ()):
            ready_at = listing.ready_since.get(host)
            if state == "node_down" and ready_at and since < ready_at:
                listing.add_node_state(host, state, since, min(ready_at, now))
            elif (host, state) in listing.node_states and now - since <= LONGEST_CLOSE_GAP:
                listing.add_node_state(host, state, since, now)

    def _mark_covered(self, listing: Listing, is_replayed: bool) -> None:
        since, now = self._since, self._pull.now
        if not since or since >= now or self._source.namespaces or listing.faults:
            return
        has_events = "Event" not in self._unlisted_kinds
        if is_replayed or (has_events and now - since <= LONGEST_CLOSE_GAP):
            window = {"cluster": self._cluster, "started_at": since, "ended_at": now}
            listing.tables[SCHEDULER_WINDOWS].append(window)
        else:
            self._pull.note(
                f"source {self._pull.name}: pods may have come and gone unseen since "
                f"{since:%Y-%m-%d %H:%M} UTC, so free GPUs in that time are unobserved, not idle."
            )

    def _new_rows(self, listing: Listing, logs: Logs, holders: dict[str, Any]) -> Rows:
        tables = listing.tables
        tables[POD_LISTINGS] = [
            {"cluster": self._cluster, "namespace": each or None, "listed_at": self._pull.now}
            for each in self._namespaces
        ]
        # A finished pod may be listed for weeks, and says nothing new.
        stored = set(self._before.get("finished", ())) - logs.pods_read_now
        for table, rows in tables.items():
            tables[table] = [row for row in rows if row.get("pod_uid") not in stored]
        # Most Events and Jobs are about pods with no GPU.
        subjects = {each for uid, (_, _, *owners) in holders.items() for each in (uid, *owners)}
        subjects.update(*((pod["pod_uid"], *pod["owners"]) for pod in tables[POD_SIGHTINGS]))
        tables[POD_STOPS] = [stop for stop in tables[POD_STOPS] if stop["subject"] in subjects]
        warnings = listing.warnings(tables[UNREAD_REQUESTS])
        tables.update(logs.tables)
        filled = {table: rows for table, rows in tables.items() if rows or table is POD_SIGHTINGS}
        return Rows(FORMAT, LABEL, filled, len(listing.faults), warnings)


def _pull(source: KubernetesSource, pull: Pull) -> Iterator[Batch]:
    api = Api(source, pull)
    try:
        batch = _Poll(api, source, pull).batch()
    except RefusedError as error:
        if error.status != EXPIRED:  # a page's token
            raise
        batch = _Poll(api, source, pull).batch()
    yield batch


COLLECTORS = (Collector(KubernetesSource, _pull),)
