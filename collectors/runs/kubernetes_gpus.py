"""How many GPUs a pod asks for and a node has, and what fraction of a card each one is."""

import json
import re
from collections import Counter
from dataclasses import dataclass

from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.collectors.runs.kubernetes_values import Object, gpu_resources, parse_quantity, part
from gpuledger.models.database import Row

_PERCENT_RESOURCES = (
    "nvidia.com/gpucores",
    "volcano.sh/vgpu-cores",
    "nvidia.com/gpumem-percentage",
)
_MEMORY_RESOURCES = ("nvidia.com/gpumem", "volcano.sh/vgpu-memory")
_MEMORY_MIB = "gpu-memory-mib"
_MIG_PROFILE = re.compile(r"([1-9])g\.(\d+)gb")
# Sites rename resources freely, as in nvidia.com/a100.
_LIKE_A_GPU = re.compile(r"(?i)gpu.*/|/.*(gpu|cuda)|^nvidia\.com/")
_LIKE_A_NETWORK_CARD = re.compile(r"(?i)nic|net|rdma|roce|sriov|hostdev|/ib|/priority")
_REGISTERS = ("hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register")


@dataclass(frozen=True)
class GpuRequest:
    count: int
    share: float
    resource: str | None = None
    """Set where the node's labels may make the share smaller."""
    memory_mib: float | None = None
    """Of each GPU. The larger of `share` and its part of the card's memory is what it holds."""

    def as_row(self) -> Row:
        return {
            "gpu_count": self.count,
            "gpu_share": self.share,
            "resource": _MEMORY_MIB if self.memory_mib else self.resource,
            "gpu_memory_mib": self.memory_mib,
        }


@dataclass(frozen=True)
class NodeGpus:
    shares: dict[str, float]
    """By resource."""
    count: int | None
    model: str | None
    card_mib: float | None = None

    @property
    def memory_share(self) -> dict[str, float]:
        """Memory as one more resource, whose unit is a MiB."""
        return {_MEMORY_MIB: 1 / self.card_mib} if self.card_mib else {}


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
    largest = max(requests, key=lambda each: each.count * (each.share or 1), default=None)
    return largest or _request_in_annotations(part(pod, "metadata", "annotations"))


def unread_resources(pod: Object) -> list[str]:
    """The resources that it asks for which look like GPUs, and that `request_of` leaves out."""
    spec, annotations = part(pod, "spec"), part(pod, "metadata", "annotations")
    if _allocated_by_hami(annotations):
        return []
    names = {
        name
        for container in (*(spec.get("containers") or ()), *(spec.get("initContainers") or ()))
        for name, quantity in _quantities(container).items()
        if _LIKE_A_GPU.search(name) and not _LIKE_A_NETWORK_CARD.search(name)
        if str(quantity) != "0" and not gpu_resources({name: quantity})
    }
    others = names.difference(_PERCENT_RESOURCES, _MEMORY_RESOURCES)
    return sorted(others if others or request_of(pod) else names)


def has_lost_its_gpus(node: Object) -> bool:
    """Its capacity falls to 0 while its device plugin is down."""
    return bool(gpu_resources(dict.fromkeys(part(node, "status", "capacity"), 1)))


def gpus_of_node(node: Object) -> NodeGpus | None:
    labels = part(node, "metadata", "labels")
    capacity = gpu_resources(part(node, "status", "capacity"))
    stated_count = _whole_number(labels, "nvidia.com/gpu.count")
    cards = _registered_cards(part(node, "metadata", "annotations"))
    if not (capacity or stated_count or cards):
        return None
    product = labels.get("nvidia.com/gpu.product") or labels.get("cloud.google.com/gke-accelerator")
    product = product or next((model for _, model in cards), None)
    model = re.sub(r"-(MIG-.*|SHARED)$", "", product) if product else None
    # Under the MIG strategy `single`, and on GKE, `nvidia.com/gpu` counts slices.
    profile = _MIG_PROFILE.search(
        labels.get("cloud.google.com/gke-gpu-partition-size") or product or ""
    )
    replicas = {name: _replicas(name, labels, capacity) for name in capacity}
    shares = {
        name: share_of(f"{model} {profile[0] if profile and '/mig-' not in name else name}")
        / replicas[name]
        for name in capacity
    }
    whole = sum(capacity[name] // replicas[name] for name in capacity if "/mig-" not in name)
    count = stated_count or whole
    if profile:
        count = _cards_with(count, int(profile[1]), int(profile[2]), model or "")
    elif whole and any("/mig-" in name for name in capacity):
        count = 0  # neither figure counts the cards that are cut into slices
    elif not stated_count and set(_REGISTERS) & set(part(node, "metadata", "annotations")):
        count = len(cards)  # HAMi offers each card many times over
    sizes_mib = [mib for mib, _ in cards] or [_whole_number(labels, "nvidia.com/gpu.memory", 7)]
    return NodeGpus(shares, count or None, model, sum(sizes_mib) / len(sizes_mib) or None)


def _registered_cards(annotations: Object) -> list[tuple[int, str]]:
    """The MiB and model of each card that HAMi or Volcano shares. Newer versions write JSON."""
    text = str(next(filter(None, map(annotations.get, _REGISTERS)), ""))
    if text.lstrip().startswith("["):
        cards = [(card["devmem"], card["type"]) for card in json.loads(text)]
    else:  # id,splits,MiB,[cores,]model,...:
        cards = re.findall(r"[^:,]+,\d+,(\d+),(?:\d+,)?([^:,]+)[^:]*", text)
    return [(int(mib), str(model).removeprefix("NVIDIA-")) for mib, model in cards]


def _quantities(container: Object) -> Object:
    return {**part(container, "resources", "requests"), **part(container, "resources", "limits")}


def _request_of_stage(containers: list[Object]) -> GpuRequest | None:
    counts: Counter[str] = Counter()
    gpus, memory_mib, states_percent = 0.0, 0.0, False
    for container in containers:
        quantities = _quantities(container)
        percent, mib = (
            max(parse_quantity(quantities.get(name, 0)) for name in names)
            for names in (_PERCENT_RESOURCES, _MEMORY_RESOURCES)
        )
        states_percent |= bool(percent)
        for name, count in gpu_resources(quantities).items():
            counts[name] += count
            gpus += count * share_of(name) * min(percent or (0 if mib else 100), 100) / 100
            memory_mib += count * mib
    if not (count := counts.total()):
        return None
    resource = next(iter(counts)) if len(counts) == 1 and not states_percent else None
    return GpuRequest(count, gpus / count, resource, memory_mib / count or None)


def _request_in_annotations(annotations: Object) -> GpuRequest | None:
    """Run:ai and the KAI scheduler hand out parts of a GPU that a reservation pod holds."""
    if slices := gpu_resources(annotations):
        return _request_of_stage([{"resources": {"limits": slices}}])
    count = _whole_number(annotations, "gpu-fraction-num-devices") or 1
    share = parse_quantity(annotations.get("gpu-fraction", 0))
    share = share or parse_quantity(annotations.get("runai-allocated-gpus", 0)) / count
    if share:
        return GpuRequest(count, min(share, 1.0))
    if memory_mib := parse_quantity(annotations.get("gpu-memory", 0)):
        return GpuRequest(count, 0.0, memory_mib=memory_mib)
    return _allocated_by_hami(annotations)


def _allocated_by_hami(annotations: Object) -> GpuRequest | None:
    """HAMi notes what it gave, whatever the site calls the resource: id,vendor,MiB,percent:..."""
    text = str(annotations.get("hami.io/vgpu-devices-allocated", ""))
    if not (devices := re.findall(r"[^:;,]+,[^:;,]+,(\d{1,9}),(\d{1,3})", text)):
        return None
    memory_mib, percent = (
        sum(map(int, each)) / len(devices) for each in zip(*devices, strict=True)
    )
    share = min(percent / 100, 1.0) if percent or memory_mib else 1.0
    return GpuRequest(len(devices), share, memory_mib=memory_mib or None)


def _whole_number(labels: Object, key: str, digits: int = 4) -> int:
    text = str(labels.get(key, ""))
    return int(text) if re.fullmatch("[0-9]+", text) and len(text) <= digits else 0


def _replicas(resource: str, labels: Object, capacity: dict[str, int]) -> int:
    if f"{resource}.shared" in capacity:
        return 1
    replicas = _whole_number(labels, f"{resource.removesuffix('.shared')}.replicas")
    return replicas or _whole_number(labels, "cloud.google.com/gke-max-shared-clients-per-gpu") or 1


def _cards_with(slices: int, units: int, slice_gb: int, model: str) -> int:
    """0 where the slices do not fill whole cards."""
    per_card = int(1 / share_of(f"{model} {units}g.{slice_gb}gb") + 1e-9)
    if card_gb := re.search(r"(?i)(\d+)gb", model):
        per_card = max(1, min(per_card, int(card_gb[1]) // max(slice_gb, 1)))
    return 0 if slices % per_card else slices // per_card
