"""How many GPUs a pod asks for and a node has, and what fraction of a card each one is."""

import re
from collections import Counter
from dataclasses import dataclass

from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.collectors.runs.kubernetes_values import Object, gpu_resources, parse_quantity, part

_PERCENT_RESOURCES = (
    "nvidia.com/gpucores",
    "volcano.sh/vgpu-cores",
    "nvidia.com/gpumem-percentage",
)
_MIG_PROFILE = re.compile(r"([1-9])g\.(\d+)gb")


@dataclass(frozen=True)
class GpuRequest:
    count: int
    share: float
    resource: str | None = None
    """Set where the node's labels may make the share smaller."""


@dataclass(frozen=True)
class NodeGpus:
    shares: dict[str, float]
    """By resource."""
    count: int | None
    model: str | None


def is_sidecar(container: Object) -> bool:
    return container.get("restartPolicy") == "Always"


def gpus_of_container(container: Object) -> dict[str, int]:
    return gpu_resources(_quantities(container))


def request_of(pod: Object) -> GpuRequest | None:
    spec = part(pod, "spec")
    inits = spec.get("initContainers") or ()
    # Init containers release their GPUs, so a pod needs the most that are in use at one time.
    stages = [[*(spec.get("containers") or ()), *filter(is_sidecar, inits)]]
    stages += [[*filter(is_sidecar, inits[:at]), init] for at, init in enumerate(inits)]
    requests = filter(None, map(_request_of_stage, stages))
    largest = max(requests, key=lambda each: each.count * each.share, default=None)
    return largest or _request_in_annotations(part(pod, "metadata", "annotations"))


def has_unread_request(pod: Object) -> bool:
    spec, annotations = part(pod, "spec"), part(pod, "metadata", "annotations")
    asks = spec.get("resourceClaims") or annotations.get("gpu-memory")
    return bool(asks and spec.get("nodeName") and not request_of(pod))


def gpus_of_node(node: Object) -> NodeGpus | None:
    labels = part(node, "metadata", "labels")
    capacity = gpu_resources(part(node, "status", "capacity"))
    stated_count = _whole_number(labels, "nvidia.com/gpu.count")
    if not capacity and not stated_count:
        return None
    product = labels.get("nvidia.com/gpu.product") or labels.get("cloud.google.com/gke-accelerator")
    model = re.sub(r"-(MIG-.*|SHARED)$", "", product) if product else None
    # Under the MIG strategy `single`, and on GKE, `nvidia.com/gpu` counts slices.
    profile = _MIG_PROFILE.search(
        labels.get("cloud.google.com/gke-gpu-partition-size") or product or ""
    )
    replicas = {name: _replicas(name, labels, capacity) for name in capacity}
    shares = {
        name: share_of(profile[0] if profile and "/mig-" not in name else name) / replicas[name]
        for name in capacity
    }
    whole = sum(capacity[name] // replicas[name] for name in capacity if "/mig-" not in name)
    count = stated_count or whole
    if profile:
        count = _cards_with(count, int(profile[1]), int(profile[2]), model or "")
    elif whole and any("/mig-" in name for name in capacity):
        count = 0  # neither figure counts the cards that are cut into slices
    elif not stated_count and "hami.io/node-nvidia-register" in part(
        node, "metadata", "annotations"
    ):
        count = 0  # HAMi offers each card many times over
    return NodeGpus(shares, count or None, model)


def _quantities(container: Object) -> Object:
    return {**part(container, "resources", "requests"), **part(container, "resources", "limits")}


def _request_of_stage(containers: list[Object]) -> GpuRequest | None:
    counts: Counter[str] = Counter()
    gpus, states_percent = 0.0, False
    for container in containers:
        quantities = _quantities(container)
        percents = (parse_quantity(quantities.get(name, 0)) for name in _PERCENT_RESOURCES)
        percent = next(filter(None, percents), None)
        states_percent |= percent is not None
        for name, count in gpu_resources(quantities).items():
            counts[name] += count
            gpus += count * share_of(name) * min(percent or 100, 100) / 100
    if not counts:
        return None
    resource = next(iter(counts)) if len(counts) == 1 and not states_percent else None
    return GpuRequest(counts.total(), gpus / counts.total(), resource)


def _request_in_annotations(annotations: Object) -> GpuRequest | None:
    """Run:ai and the KAI scheduler hand out parts of a GPU that a reservation pod holds."""
    if slices := gpu_resources(annotations):
        return _request_of_stage([{"resources": {"limits": slices}}])
    count = _whole_number(annotations, "gpu-fraction-num-devices") or 1
    share = parse_quantity(annotations.get("gpu-fraction", 0))
    share = share or parse_quantity(annotations.get("runai-allocated-gpus", 0)) / count
    return GpuRequest(count, min(share, 1.0)) if share else None


def _whole_number(labels: Object, key: str) -> int:
    text = str(labels.get(key, ""))
    return int(text) if re.fullmatch("[0-9]{1,4}", text) else 0


def _replicas(resource: str, labels: Object, capacity: dict[str, int]) -> int:
    if f"{resource}.shared" in capacity:
        return 1
    replicas = _whole_number(labels, f"{resource.removesuffix('.shared')}.replicas")
    return replicas or _whole_number(labels, "cloud.google.com/gke-max-shared-clients-per-gpu") or 1


def _cards_with(slices: int, units: int, slice_gb: int, model: str) -> int:
    """0 where the slices do not fill whole cards."""
    per_card = int(1 / share_of(f"{units}g.{slice_gb}gb") + 1e-9)
    if card_gb := re.search(r"(?i)(\d+)gb", model):
        per_card = max(1, min(per_card, int(card_gb[1]) // max(slice_gb, 1)))
    return 0 if slices % per_card else slices // per_card
