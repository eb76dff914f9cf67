"""What local files say of this machine. No metadata service is asked."""

from __future__ import annotations

import json
import os
import socket
from pathlib import Path

_DMI = "sys/devices/virtual/dmi/id"
_AZURE_ASSET_TAG = "7783-7084-3265-9085-8269-3286-77"
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def text_of(path: Path) -> str:
    """Empty if the file is absent or closed to us."""
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except OSError:
        return ""


def names_in(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir()]
    except OSError:
        return []


def stated_host_name() -> str | None:
    """The name that a setting or the scheduler gives this machine."""
    names = ("GPULEDGER_HOST", "SLURMD_NODENAME", "NODE_NAME")
    return next(filter(None, map(os.environ.get, names)), None)


def host_name() -> str:
    return stated_host_name() or socket.gethostname()


def boot_id(root: Path) -> str | None:
    return text_of(root / "proc/sys/kernel/random/boot_id") or None


def resource_id(root: Path) -> str | None:
    """The cloud's id of this machine."""
    asset_tag = text_of(root / _DMI / "board_asset_tag")
    if asset_tag.startswith("i-"):
        return asset_tag
    is_azure = text_of(root / _DMI / "chassis_asset_tag") == _AZURE_ASSET_TAG
    if is_azure and (vm_id := _azure_vm_id(root)):
        return vm_id
    return _cloud_init_id(root)


def installed_gpu_count(root: Path) -> int | None:
    """From the PCI bus, which lists GPUs that a container or a cgroup hides from NVML."""
    bus = root / "sys/bus/pci/devices"
    count = sum(
        text_of(bus / name / "vendor") == _NVIDIA_VENDOR
        and text_of(bus / name / "class").startswith(_DISPLAY_CLASS)
        for name in names_in(bus)
    )
    return count or None


def _azure_vm_id(root: Path) -> str | None:
    groups = text_of(root / _DMI / "product_uuid").lower().split("-")
    if len(groups) != 5:
        return None
    if not (root / "sys/firmware/efi").exists():  # generation 1 swaps the bytes of three groups
        groups[:3] = [bytes.fromhex(group)[::-1].hex() for group in groups[:3]]
    return "-".join(groups)


def _cloud_init_id(root: Path) -> str | None:
    """Only from /run: the copy on disk may have come with the machine's image."""
    try:
        facts = json.loads(text_of(root / "run/cloud-init/instance-data.json"))["v1"]
        found = str(facts["instance_id"] or "")
    except (ValueError, TypeError, KeyError):
        found = text_of(root / "run/cloud-init/.instance-id")
    # Where there is no cloud, cloud-init makes up an id that all such machines share.
    return found if found and not found.startswith(("iid-", "nocloud")) else None
