"""Works out which GPUs a job held when its record gives only a count.

1. On each host, in order of start time, a job takes the free GPUs that fit it best.
2. The jobs of two GPUs trade places where that fits them better as a whole.
3. A job on several hosts gives up an idle GPU on one for a busy GPU that nobody holds on another.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, groupby, islice, takewhile
from math import inf
from typing import Any

from gpuledger.models.database import Connection, create_table_of_columns

_CLOCK_SKEW_MS = 60_000
# A GPU that rises and falls with a job is better evidence than one that is merely busy.
_CONTRAST_WEIGHT = 2
_WHOLE_GPU = 1 + 1e-9
# Activity is up to 1 for memory in use, 1 for not being idle, and 1 for full utilisation.
_IDLE_ACTIVITY, _BUSY_ACTIVITY = 1.05, 1.5
# GPUs that work alike differ in fit by less than this.
_LEAST_GAIN = 0.5


@dataclass(eq=False)
class GpuRequest:
    request_id: int
    attempt_id: int
    host_id: int
    start_ms: int
    end_ms: int
    gpu_count: int
    gpu_share: float
    gpu_pool: list[int]
    pool_may_grow: bool
    may_move: bool
    """Its record gives only a total over several hosts, which have more GPUs than that."""
    used_gpus: list[int]
    """The GPUs on which its processes were seen."""
    is_stated: bool
    gpu_indices: list[int]
    """Stated by the record, or filled in by inference. A GPU appears once per slice used."""
    activity: dict[int, float] = field(default_factory=dict)
    contrast: dict[int, float] = field(default_factory=dict)

    @cached_property
    def best_matches(self) -> list[int]:
        return sorted(self.contrast, key=lambda gpu: (-self.contrast[gpu], gpu))[: self.gpu_count]

    def fit(self, gpu: int) -> float:
        return self.activity.get(gpu, 0) + _CONTRAST_WEIGHT * self.contrast.get(gpu, 0)

    def overlap_ms(self, other: "GpuRequest") -> int:
        return min(self.end_ms, other.end_ms) - max(self.start_ms, other.start_ms)


def infer_gpus(connection: Connection) -> None:
    """Creates `inferred_gpus` from `core_gpu_requests` and `core_gpu_fits`."""
    # Hosts are read one at a time, since a year's requests do not fit in memory as objects.
    cursor = connection.execute(
        """
        with fits as (
            select request_id, list(gpu_index) as gpus, list(activity) as activities,
                list(contrast) as contrasts
            from core_gpu_fits group by request_id
        )
        select request_id, attempt_id, host_id, start_ms, end_ms, gpu_count, gpu_share, gpu_pool,
            pool_may_grow, may_move, used_gpus, gpu_indices is not null, coalesce(gpu_indices, []),
            gpus, activities, contrasts
        from core_gpu_requests left join fits using (request_id)
        where host_id in (select host_id from core_gpu_requests where gpu_indices is null)
        order by host_id, start_ms, request_id
        """
    )
    requests = (_request(*row) for rows in iter(lambda: cursor.fetchmany(2048), []) for row in rows)
    request_ids, gpus, shares = array("q"), array("q"), array("d")
    for request in _inferred(requests):
        for gpu, slices in Counter(request.gpu_indices).items():
            request_ids.append(request.request_id)
            gpus.append(gpu)
            shares.append(slices * request.gpu_share)
    types = {"request_id": "BIGINT", "gpu_index": "INTEGER", "share": "DOUBLE"}
    columns: dict[str, Sequence[float]] = {
        "request_id": request_ids,
        "gpu_index": gpus,
        "share": shares,
    }
    create_table_of_columns(connection, "inferred_gpus", types, columns)


def _request(*row: Any) -> GpuRequest:
    *cells, gpus, activities, contrasts = row
    request = GpuRequest(*cells)
    if gpus:
        request.activity = dict(zip(gpus, activities, strict=True))
        request.contrast = dict(zip(gpus, contrasts, strict=True))
    return request


def _inferred(requests: Iterator[GpuRequest]) -> Iterator[GpuRequest]:
    """Takes requests in order of host and start, and gives back those whose GPUs it filled in."""
    movable: defaultdict[int, list[tuple[GpuRequest, list[GpuRequest]]]] = defaultdict(list)
    for _, group in groupby(requests, key=lambda request: request.host_id):
        on_host, settled = list(group), []
        for request, neighbours in _with_neighbours(on_host):
            request.gpu_indices = _choose(request, neighbours)
            if request.may_move and request.activity:
                movable[request.attempt_id].append((request, neighbours))
            else:
                settled.append(request)
        _trade_places(on_host)
        yield from settled
    for parts in movable.values():
        _move_to_busy_gpus(parts)
        yield from (request for request, _ in parts)


def _with_neighbours(
    requests: Sequence[GpuRequest],
) -> Iterator[tuple[GpuRequest, list[GpuRequest]]]:
    """Each request with no stated GPUs, and those that overlap it in time."""
    running: list[GpuRequest] = []
    for position, request in enumerate(requests):
        running = [other for other in running if other.end_ms > request.start_ms]
        if not request.is_stated:
            following = (requests[later] for later in range(position + 1, len(requests)))
            end_ms = request.end_ms
            overlapping = takewhile(lambda other: other.start_ms < end_ms, following)  # noqa: B023
            yield request, [*running, *overlapping]
        running.append(request)


def _choose(request: GpuRequest, neighbours: list[GpuRequest]) -> list[int]:
    load: defaultdict[int, float] = defaultdict(float)
    rival_contrast: defaultdict[int, float] = defaultdict(float)
    within_skew: set[int] = set()
    skew_ms = (
        min(_CLOCK_SKEW_MS, (request.end_ms - request.start_ms) // 20) if request.activity else 0
    )
    for other in neighbours:
        if not other.gpu_indices:
            for gpu in other.used_gpus:
                load[gpu] += other.gpu_share
            for gpu in other.best_matches:
                rival_contrast[gpu] = max(rival_contrast[gpu], other.contrast[gpu])
        elif request.overlap_ms(other) > skew_ms:
            for gpu in other.gpu_indices:
                load[gpu] += other.gpu_share
        else:
            within_skew.update(other.gpu_indices)

    def is_free(gpu: int) -> bool:
        return load[gpu] + request.gpu_share <= _WHOLE_GPU

    def preference(gpu: int) -> tuple[float, ...]:
        # With no other evidence, assume the job used the busier GPUs.
        fit = request.fit(gpu) - _CONTRAST_WEIGHT * rival_contrast[gpu]
        if gpu in request.used_gpus and (request.gpu_share == 1 or gpu not in chosen):
            return -1, gpu
        if not is_free(gpu):
            return 2, load[gpu], -fit, gpu
        return gpu not in request.gpu_pool, -fit, gpu in within_skew, -load[gpu], gpu

    chosen: list[int] = []
    candidates = list(dict.fromkeys([*request.gpu_pool, *request.used_gpus]))
    if request.pool_may_grow:
        unlogged = (gpu for gpu in count() if gpu not in candidates and is_free(gpu))
        candidates += list(islice(unlogged, request.gpu_count))
    if request.gpu_share == 1:
        return sorted(candidates, key=preference)[: request.gpu_count]
    for _ in range(request.gpu_count):
        chosen.append(min(candidates, key=preference))
        load[chosen[-1]] += request.gpu_share
    return chosen


def _trade_places(requests: Sequence[GpuRequest]) -> None:
    """A job with no samples may have taken a later job's GPU, which displaces all that follow."""
    doubtful_pairs = {
        (min(held, wanted), max(held, wanted))
        for request in requests
        for wanted in request.best_matches
        if wanted not in request.gpu_indices
        for held in request.gpu_indices
        if request.fit(wanted) > request.fit(held)
    }
    for first, second in sorted(doubtful_pairs):
        other = {first: second, second: first}
        on_either = (
            each
            for each in requests
            if each.gpu_indices.count(first) != each.gpu_indices.count(second)
        )
        for linked in _overlapping_groups(on_either):
            held = [(each, gpu) for each in linked for gpu in each.gpu_indices if gpu in other]
            if any(each.is_stated or gpu in each.used_gpus for each, gpu in held):
                continue
            if sum(each.fit(other[gpu]) - each.fit(gpu) for each, gpu in held) > _LEAST_GAIN:
                for each in linked:
                    each.gpu_indices = [other.get(gpu, gpu) for gpu in each.gpu_indices]


def _overlapping_groups(requests: Iterator[GpuRequest]) -> Iterator[list[GpuRequest]]:
    """Cuts requests, in order of start, at each moment at which none of them runs."""
    group: list[GpuRequest] = []
    end_ms = 0
    for request in requests:
        if group and request.start_ms >= end_ms:
            yield group
            group = []
        group.append(request)
        end_ms = max(end_ms, request.end_ms)
    yield group


def _move_to_busy_gpus(parts: list[tuple[GpuRequest, list[GpuRequest]]]) -> None:
    """`parts` are one job's requests, each with its neighbours. It keeps a GPU on every host."""
    idle = [
        (request, gpu)
        for request, _ in parts
        for gpu in request.gpu_indices
        if request.activity.get(gpu, inf) <= _IDLE_ACTIVITY and gpu not in request.used_gpus
    ]
    for target, neighbours in parts:
        taken = set(chain(target.gpu_indices, *(each.gpu_indices for each in neighbours)))
        for gpu in sorted(target.activity.keys() - taken):
            idle = [each for each in idle if len(each[0].gpu_indices) > 1]
            if idle and target.activity[gpu] > _BUSY_ACTIVITY:
                source, idle_gpu = idle.pop()
                source.gpu_indices.remove(idle_gpu)
                target.gpu_indices.append(gpu)
