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
class Claim:
    request_id: int
    host_id: int
    start_ms: int
    end_ms: int
    gpu_count: int
    gpu_share: float
    gpu_pool: list[int]
    pool_may_grow: bool
    used_gpus: list[int]
    """Those on which its processes were seen."""
    gpu_indices: list[int] | None
    """Known, or once inferred. A GPU appears twice if the job has two slices of it."""
    activity: dict[int, float] = field(default_factory=dict)
    contrast: dict[int, float] = field(default_factory=dict)

    @cached_property
    def best_matches(self) -> list[int]:
        return sorted(self.contrast, key=lambda gpu: (-self.contrast[gpu], gpu))[: self.gpu_count]


def infer_gpus(connection: Connection) -> None:
    """Creates `inferred_gpus` from `core_gpu_requests` and `core_gpu_fits`."""
    # Hosts are read one at a time, since a year's claims do not fit in memory as objects.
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
    claims = (_claim(*row) for rows in iter(lambda: cursor.fetchmany(2048), []) for row in rows)
    claim_ids, gpus, shares = array("q"), array("q"), array("d")
    for _, on_host in groupby(claims, key=lambda claim: claim.host_id):
        for claim in _assign(list(on_host)):
            for gpu, slices in Counter(claim.gpu_indices).items():
                claim_ids.append(claim.request_id)
                gpus.append(gpu)
                shares.append(slices * claim.gpu_share)
    types = {"request_id": "BIGINT", "gpu_index": "INTEGER", "share": "DOUBLE"}
    columns: dict[str, Sequence[float]] = {
        "request_id": claim_ids,
        "gpu_index": gpus,
        "share": shares,
    }
    create_table_of_columns(connection, "inferred_gpus", types, columns)


def _claim(*row: Any) -> Claim:
    *cells, gpus, activities, contrasts = row
    claim = Claim(*cells)
    if gpus:
        claim.activity = dict(zip(gpus, activities, strict=True))
        claim.contrast = dict(zip(gpus, contrasts, strict=True))
    return claim


def _assign(claims: Sequence[Claim]) -> Iterator[Claim]:
    """Going by start time, a job always finds free GPUs unless the host is really overbooked."""
    running: list[Claim] = []
    for position, claim in enumerate(claims):
        running = [other for other in running if other.end_ms > claim.start_ms]
        if claim.gpu_indices is None:
            following = (claims[later] for later in range(position + 1, len(claims)))
            end_ms = claim.end_ms
            overlapping = takewhile(lambda other: other.start_ms < end_ms, following)  # noqa: B023
            claim.gpu_indices = _choose(claim, [*running, *overlapping])
            yield claim
        running.append(claim)


def _choose(claim: Claim, neighbours: list[Claim]) -> list[int]:
    load: defaultdict[int, float] = defaultdict(float)
    rivalry: defaultdict[int, float] = defaultdict(float)
    brushed: set[int] = set()
    skew_ms = min(_CLOCK_SKEW_MS, (claim.end_ms - claim.start_ms) // 20) if claim.activity else 0
    for other in neighbours:
        if other.gpu_indices is None:
            for gpu in other.used_gpus:
                load[gpu] += other.gpu_share
            for gpu in other.best_matches:
                rivalry[gpu] = max(rivalry[gpu], other.contrast[gpu])
        elif min(claim.end_ms, other.end_ms) - max(claim.start_ms, other.start_ms) > skew_ms:
            for gpu in other.gpu_indices:
                load[gpu] += other.gpu_share
        else:
            brushed.update(other.gpu_indices)

    def is_free(gpu: int) -> bool:
        return load[gpu] + claim.gpu_share <= _WHOLE_GPU

    def preference(gpu: int) -> tuple[float, ...]:
        # The doubt goes to the run: with nothing else to go by, it held the busier GPUs.
        fit = claim.activity.get(gpu, 0) + _CONTRAST_WEIGHT * (
            claim.contrast.get(gpu, 0) - rivalry[gpu]
        )
        if gpu in claim.used_gpus and (claim.gpu_share == 1 or gpu not in chosen):
            return -1, gpu
        if not is_free(gpu):
            return 2, load[gpu], -fit, gpu
        return gpu not in claim.gpu_pool, -fit, gpu in brushed, -load[gpu], gpu

    chosen: list[int] = []
    candidates = list(dict.fromkeys([*claim.gpu_pool, *claim.used_gpus]))
    if claim.pool_may_grow:
        unlogged = (gpu for gpu in count() if gpu not in candidates and is_free(gpu))
        candidates += list(islice(unlogged, claim.gpu_count))
    if claim.gpu_share == 1:
        return sorted(candidates, key=preference)[: claim.gpu_count]
    for _ in range(claim.gpu_count):
        chosen.append(min(candidates, key=preference))
        load[chosen[-1]] += claim.gpu_share
    return chosen
