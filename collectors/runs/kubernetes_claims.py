"""GPUs that are handed out by resource claims (dynamic resource allocation, DRA)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.collectors.runs.kubernetes_gpus import GpuRequest, NodeGpus
from gpuledger.collectors.runs.kubernetes_owners import subject_of
from gpuledger.collectors.runs.kubernetes_values import MAX_UNITS, Object, part

KINDS = ("ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")

# Each is also the name of the driver's class of whole GPUs.
_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com")
_OTHER_DEVICES = re.compile(r"compute-domain|(^|[.-])(dra)?net(work)?([.-]|$)|rdma|sriov|efa")


class UnreadClaimError(Exception):
    """A claim may be for GPUs, but it does not show how many."""


class Claims:
    def __init__(self, earlier: Mapping[str, GpuRequest]) -> None:
        """`earlier` is the last poll's `requests`: a claim is released when its pod ends."""
        self._earlier = earlier
        self._objects: dict[str, Object] = {}
        self._devices: dict[tuple[str, str, str], dict[str, str]] = {}
        self._devices_by_host: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
        self.requests: dict[str, GpuRequest] = {}
        """By pod uid."""

    def add(self, kind: str, item: Object) -> None:
        spec = part(item, "spec")
        if kind != "ResourceSlice":
            self._objects[subject_of(kind, part(item, "metadata"))] = item
        elif spec.get("driver") in _DRIVERS:
            for device in spec.get("devices") or ():
                attributes = part(part(device, "basic") or device, "attributes")
                texts = {name: str(value.get("string", "")) for name, value in attributes.items()}
                texts["name"] = str(device["name"])
                self._devices[spec["driver"], spec["pool"]["name"], device["name"]] = texts
                self._devices_by_host[str(spec.get("nodeName"))].append(texts)

    def gpus_of_host(self, host: str) -> NodeGpus | None:
        if not (devices := self._devices_by_host.get(host)):
            return None
        keys = ("parentUUID", "parentPciAddr", "uuid", "name")
        cards = {next(filter(None, map(device.get, keys))) for device in devices}
        return NodeGpus({"resource-claim": 1.0}, len(cards), devices[0].get("productName"))

    def request_of(self, pod: Object) -> GpuRequest | None:
        uid = str(part(pod, "metadata").get("uid"))
        claims = list(self._claims_of(pod))
        is_allocated = all(_is_reserved_for(claim, uid) for claim, _ in claims)
        if claims and not is_allocated and uid in self._earlier:
            request = self._earlier[uid]
        else:
            shares = [
                share
                for claim, template in claims
                for share in (
                    self._allocated_shares(claim)
                    if _is_reserved_for(claim, uid)
                    else _asked_shares(part(claim, "spec") or part(template, "spec", "spec"))
                )
            ]
            if not shares:
                return None
            request = GpuRequest(len(shares), sum(shares) / len(shares))
        self.requests[uid] = request
        return request

    def _claims_of(self, pod: Object) -> Iterator[tuple[Object, Object]]:
        """Each claim and its template. One that is not listed is empty."""

        def find(kind: str, name: object) -> Object:
            return self._objects.get(subject_of(kind, {**pod["metadata"], "name": name}), {})

        statuses = part(pod, "status").get("resourceClaimStatuses") or ()
        generated = {each["name"]: each.get("resourceClaimName") for each in statuses}
        for entry in part(pod, "spec").get("resourceClaims") or ():
            name = entry.get("resourceClaimName") or generated.get(entry["name"])
            template = entry.get("resourceClaimTemplateName")
            yield find("ResourceClaim", name), find("ResourceClaimTemplate", template)

    def _allocated_shares(self, claim: Object) -> Iterator[float]:
        pod_count = len(claim["status"]["reservedFor"])
        for result in part(claim, "status", "allocation", "devices").get("results") or ():
            driver, name = str(result["driver"]), str(result["device"])
            # A monitor with admin access sees a GPU without holding it.
            if result.get("adminAccess") or _OTHER_DEVICES.search(driver):
                continue
            device = self._devices.get((driver, result["pool"], name), {})
            share = share_of(f"{device.get('productName')} mig-{device.get('profile') or name}")
            is_part = "mig" in name or "partition" in device.get("type", "")
            is_unsized = result.get("shareID") or (is_part and not device.get("profile"))
            if driver not in _DRIVERS or is_unsized:
                raise UnreadClaimError
            yield share / pod_count


def _is_reserved_for(claim: Object, uid: str) -> bool:
    return any(each.get("uid") == uid for each in part(claim, "status").get("reservedFor") or ())


def _asked_shares(spec: Object) -> Iterator[float]:
    if not spec:
        raise UnreadClaimError
    for request in part(spec, "devices").get("requests") or ():
        exactly = part(request, "exactly") or request
        device_class, count = str(exactly.get("deviceClassName")), int(exactly.get("count") or 1)
        if exactly.get("adminAccess") or _OTHER_DEVICES.search(device_class):
            continue
        is_exact = exactly.get("allocationMode") != "All" and not exactly.get("capacity")
        if device_class not in _DRIVERS or not is_exact or count > MAX_UNITS:
            raise UnreadClaimError
        yield from [1.0] * count
