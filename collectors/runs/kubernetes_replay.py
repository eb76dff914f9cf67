"""Reduces the changes to pods between two polls to the states that matter."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from gpuledger.collectors.runs.kubernetes_client import PodList
from gpuledger.collectors.runs.kubernetes_pods import finished_at
from gpuledger.collectors.runs.kubernetes_values import MALFORMED, Object, container_statuses, part


@dataclass
class Replay:
    is_whole: bool
    """No change is missing."""
    deleted_uids: set[str] = field(default_factory=set)
    _deleted: dict[str, Object] = field(default_factory=dict)
    _finished: dict[str, Object] = field(default_factory=dict)
    _by_restart: dict[tuple[object, ...], Object] = field(default_factory=dict)

    def add(self, change: str, pod: Object) -> None:
        try:
            uid = str(pod["metadata"]["uid"])
            restarts = [int(each.get("restartCount") or 0) for each in container_statuses(pod)]
            is_finished = finished_at(pod) is not None
        except MALFORMED:
            self.is_whole = False
            return
        if any(restarts):
            self._by_restart[uid, *restarts] = pod
        # Later states may hide the cause of its end, since the final delete moves its
        # deletionTimestamp.
        if is_finished:
            self._finished.setdefault(uid, pod)
        if change == "DELETED":
            self._deleted[uid] = pod
            self.deleted_uids.add(uid)

    def merged_with(self, lists: Iterable[PodList]) -> list[Object]:
        """One state of each pod that is listed or was deleted."""
        pods = [*self._deleted.values(), *(pod for each in lists for pod in each.pods)]
        for at, pod in enumerate(pods):
            with suppress(*MALFORMED):
                pods[at] = self._finished.get(part(pod, "metadata")["uid"], pod)
        return pods

    def earlier_states(self) -> list[Object]:
        """A pod's status shows only the last of its restarts."""
        return list(self._by_restart.values())
