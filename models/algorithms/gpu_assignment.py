"""Works out which GPUs a job held when its record gives only a count."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby, islice, takewhile
from typing import Any

from gpuledger.models.database import Connection, create_table_of_columns

_CLOCK_SKEW_MS = 60_000
# A GPU that rises and falls with a job is better evidence than one that is merely busy.
_CONTRAST_WEIGHT = 2
_WHOLE_GPU = 1 + 1e-9


@dataclass
class GpuRequest:
    request_id: int
    host_id: int
    start_ms: int
    end_ms: int
    gpu_count: int
    gpu_share: float
    gpu_pool: list[int]
    pool_may_grow: bool
    used_gpus: list[int]
    """The GPUs on which its processes were seen."""
    gpu_indices: list[int] | None
    """Stated by the record, or filled in by inference. A GPU appears once per slice used."""
    activity: dict[int, float] = field(default_factory=dict)
    contrast: dict[int, float] = field(default_factory=dict)

    @cached_property
    def best_matches(self) -> list[int]:
        return sorted(self.contrast, key=lambda gpu: (-self.contrast[gpu], gpu))[: self.gpu_count]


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
        select request_id, host_id, start_ms, end_ms, gpu_count, gpu_share, gpu_pool,
            pool_may_grow, used_gpus, gpu_indices, gpus, activities, contrasts
        from core_gpu_requests left join fits using (request_id)
        where host_id in (select host_id from core_gpu_requests where gpu_indices is null)
        order by host_id, start_ms, request_id
        """
    )
    requests = (_request(*row) for rows in iter(lambda: cursor.fetchmany(2048), []) for row in rows)
    request_ids, gpus, shares = array("q"), array("q"), array("d")
    for _, on_host in groupby(requests, key=lambda request: request.host_id):
        for request in _assign(list(on_host)):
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


def _assign(requests: Sequence[GpuRequest]) -> Iterator[GpuRequest]:
    """Assigns in order of start time, so that a job finds free GPUs unless the host is full."""
    running: list[GpuRequest] = []
    for position, request in enumerate(requests):
        running = [other for other in running if other.end_ms > request.start_ms]
        if request.gpu_indices is None:
            following = (requests[later] for later in range(position + 1, len(requests)))
            end_ms = request.end_ms
            overlapping = takewhile(lambda other: other.start_ms < end_ms, following)  # noqa: B023
            request.gpu_indices = _choose(request, [*running, *overlapping])
            yield request
        running.append(request)


def _choose(request: GpuRequest, neighbours: list[GpuRequest]) -> list[int]:
    load: defaultdict[int, float] = defaultdict(float)
    rival_contrast: defaultdict[int, float] = defaultdict(float)
    within_skew: set[int] = set()
    skew_ms = (
        min(_CLOCK_SKEW_MS, (request.end_ms - request.start_ms) // 20) if request.activity else 0
    )
    for other in neighbours:
        if other.gpu_indices is None:
            for gpu in other.used_gpus:
                load[gpu] += other.gpu_share
            for gpu in other.best_matches:
                rival_contrast[gpu] = max(rival_contrast[gpu], other.contrast[gpu])
        elif min(request.end_ms, other.end_ms) - max(request.start_ms, other.start_ms) > skew_ms:
            for gpu in other.gpu_indices:
                load[gpu] += other.gpu_share
        else:
            within_skew.update(other.gpu_indices)

    def is_free(gpu: int) -> bool:
        return load[gpu] + request.gpu_share <= _WHOLE_GPU

    def preference(gpu: int) -> tuple[float, ...]:
        # With no other evidence, assume the job used the busier GPUs.
        fit = request.activity.get(gpu, 0) + _CONTRAST_WEIGHT * (
            request.contrast.get(gpu, 0) - rival_contrast[gpu]
        )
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
