"""Makes room on hosts that a batch scheduler's records overbook, which it never really does."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from gpuledger.models.database import Connection, create_table

_TOLERANCE = 1e-6
_LONGEST_CHAIN = 4
_LONGEST_HANDOVER_MS = 5 * 60_000


@dataclass(slots=True, eq=False)
class Request:
    request_id: int
    attempt_id: int
    host_id: int
    host_gpus: int | None
    start_ms: int
    end_ms: int
    gpu_count: int
    gpu_share: float
    is_spread: bool
    """Its record gives only a total over several hosts."""
    is_running: bool
    is_changed: bool = False


class _Host:
    def __init__(self, requests: list[Request]) -> None:
        self._spread = [each for each in requests if each.is_spread]
        self._times = np.unique([(each.start_ms, each.end_ms) for each in requests])
        self._load = np.zeros(len(self._times))
        for request in requests:
            self._during(request)[:] += request.gpu_count * request.gpu_share

    def room(self, request: Request) -> float:
        """The GPUs that stay free for all of the request's time. Negative if it is overbooked."""
        if request.host_gpus is None:
            return 0
        return float(request.host_gpus - self._during(request).max()) + _TOLERANCE

    def spread_during(self, request: Request) -> list[Request]:
        start_ms, end_ms = request.start_ms, request.end_ms
        return [each for each in self._spread if each.start_ms < end_ms and start_ms < each.end_ms]

    def add_gpus(self, request: Request, count: int) -> None:
        self._during(request)[:] += count * request.gpu_share
        request.gpu_count += count
        request.is_changed = True

    def end_when_displaced(self, request: Request) -> None:
        first = int(np.searchsorted(self._times, request.start_ms))
        load = self._during(request)
        lengths_ms = np.diff(self._times[first : first + len(load) + 1])
        is_full = load > (request.host_gpus or np.inf) + _TOLERANCE
        (displaced,) = np.nonzero(is_full & (lengths_ms > _LONGEST_HANDOVER_MS))
        if len(displaced) and displaced[0]:
            load[displaced[0] :] -= request.gpu_count * request.gpu_share
            request.end_ms, request.is_changed = int(self._times[first + displaced[0]]), True

    def _during(self, request: Request) -> np.ndarray:
        first, last = np.searchsorted(self._times, (request.start_ms, request.end_ms))
        return self._load[first:last]


def place_requests(connection: Connection) -> None:
    """Creates `placed_requests`, with the rows of `core_pooled_requests` that must change."""
    rows = connection.execute(
        """
        select request_id, attempt_id, host_id, host_gpus, start_ms, end_ms, gpu_count, gpu_share,
            is_spread, is_running
        from core_pooled_requests
        where is_exclusive and host_id in (
            select host_id from core_overbooked_hosts
            union select host_id from core_pooled_requests
            where is_spread and exists (from core_overbooked_hosts)
        )
        order by host_id, start_ms, request_id
        """
    ).fetchall()
    requests = [Request(*row) for row in rows]
    place(requests)
    types = {"request_id": "BIGINT", "gpu_count": "INTEGER", "end_ms": "BIGINT"}
    changed = (each for each in requests if each.is_changed)
    placed = [{name: getattr(each, name) for name in types} for each in changed]
    create_table(connection, "placed_requests", types, placed)


def place(requests: list[Request]) -> None:
    """Moves the GPUs of multi-host jobs to where there was room. Then ends each job that is still
    listed as running when later jobs need its GPUs. Takes requests in order of host and start."""
    hosts = {key: _Host(list(group)) for key, group in groupby(requests, lambda r: r.host_id)}
    spread: defaultdict[int, list[Request]] = defaultdict(list)
    for request in requests:
        if request.is_spread:
            spread[request.attempt_id].append(request)

    def move_one(request: Request, tried: set[int], depth: int) -> bool:
        """Where no other host of the job has room, another job may make some by moving too."""
        if request.gpu_count < 2 or request.attempt_id in tried:
            return False
        tried.add(request.attempt_id)
        others = [each for each in spread[request.attempt_id] if each is not request]
        for target in sorted(others, key=lambda each: -hosts[each.host_id].room(each)):
            host = hosts[target.host_id]
            for rival in host.spread_during(target) if depth else ():
                if host.room(target) < target.gpu_share:
                    move_one(rival, tried, depth - 1)
            if host.room(target) >= target.gpu_share:
                host.add_gpus(target, 1)
                hosts[request.host_id].add_gpus(request, -1)
                return True
        return False

    # A job that needs all of its hosts' GPUs has no other way to be placed.
    movable = [
        parts
        for parts in spread.values()
        if sum(each.gpu_count * each.gpu_share - (each.host_gpus or 0) for each in parts) < 0
    ]
    # Short chains first, since they disturb the fewest jobs.
    for depth, parts in product(range(_LONGEST_CHAIN + 1), movable):
        can_move = True
        for request in parts:
            while can_move and request.gpu_count > 1 and hosts[request.host_id].room(request) < 0:
                can_move = move_one(request, set(), depth)
    for request in requests:
        if request.is_running:
            hosts[request.host_id].end_when_displaced(request)
