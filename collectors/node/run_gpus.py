"""Works out which GPUs a command holds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from gpuledger.collectors.node.owners import status_of
from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Tick

# Less than any CUDA context takes.
_RISE_MIB = 100
_Key = tuple[int, "str | None"]


class RunGpus:
    def __init__(self, root: Path, pid: int, run_id: str) -> None:
        self._root, self._pid, self._run_id = root, pid, run_id
        self._devices: dict[_Key, Device] = {}
        self._touched: set[_Key] = set()
        self._risen: set[_Key] = set()
        self._first_unexplained_mib: dict[_Key, float] = {}
        self._has_neighbours = False

    def see(self, tick: Tick) -> None:
        for reading in tick.readings:
            key = reading.device.key
            if reading.device.gpu_uuid or key not in self._devices:
                self._devices[key] = reading.device
            others = [hold for hold in reading.holds if not self._owns(hold.process)]
            if len(others) < len(reading.holds):
                self._touched.add(key)
            self._has_neighbours |= any(hold.process.pid for hold in others)
            if (unexplained_mib := _unexplained_mib(reading, others)) is not None:
                first_mib = self._first_unexplained_mib.setdefault(key, unexplained_mib)
                if unexplained_mib > first_mib + _RISE_MIB:
                    self._risen.add(key)

    def _owns(self, process: Process) -> bool:
        if process.run_id == self._run_id:
            return True
        pid = process.pid
        while pid and pid != self._pid:
            status = status_of(self._root, pid)
            pid = status.parent_pid if status else None
        return bool(pid)

    def own_readings(self, tick: Tick) -> tuple[GpuReading, ...]:
        """Readings of the GPUs that it uses, with only its own memory and only other processes."""
        used, readings = self._used_keys(), []
        for reading in (each for each in tick.readings if each.device.key in used):
            others = tuple(hold for hold in reading.holds if not self._owns(hold.process))
            own_mib = _unexplained_mib(reading, others)
            readings.append(reading._replace(mem_used_mib=own_mib, holds=others))
        return tuple(readings)

    def used(self) -> list[Device]:
        return self._listed(self._used_keys())

    def held(self) -> tuple[list[Device], bool]:
        """Those that it was given or used, and whether that is an inference."""
        named = self._named()
        if named is not None and self._touched <= named:
            return self._listed(named), False
        if used := self.used():
            return used, not self._touched
        return ([] if self._has_neighbours else self._listed(set(self._devices))), True

    def _used_keys(self) -> set[_Key]:
        """Those that it was seen on. Where its PIDs are hidden, those whose memory rose."""
        named = self._named()
        return self._touched or (self._risen if named is None else self._risen & named)

    def _named(self) -> set[_Key] | None:
        """The devices in CUDA_VISIBLE_DEVICES, if its entries identify them reliably."""
        words = os.environ.get("CUDA_VISIBLE_DEVICES")
        if words is None:
            return None
        devices = self._devices.values()
        # CUDA counts the fastest GPU first, and NVML counts along the bus.
        is_order_known = (
            os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
            or len({device.gpu_model for device in devices}) == 1
        )
        named = set()
        for word in map(str.strip, words.split(",")):
            if word.startswith("GPU-"):
                matches = [each for each in devices if (each.gpu_uuid or "").startswith(word)]
            elif word.isdecimal() and is_order_known:
                matches = [each for each in devices if each.gpu_index == int(word)]
            elif word.isdecimal() or word.startswith("MIG-"):
                return None
            else:  # CUDA stops at the first word that names no GPU, such as -1
                break
            if len(matches) != 1:
                return None
            named.add(matches[0].key)
        return named

    def _listed(self, keys: set[_Key]) -> list[Device]:
        return [device for key, device in self._devices.items() if key in keys]


def _unexplained_mib(reading: GpuReading, others: Sequence[Hold]) -> float | None:
    if reading.mem_used_mib is None:
        return None
    others_mib = sum(hold.mem_mib or 0 for hold in others if hold.process.pid)
    return max(0, reading.mem_used_mib - others_mib)
