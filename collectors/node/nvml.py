"""Reads the GPUs through NVML. What cannot be read is None, with one warning."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from gpuledger.collectors.node.messages import NodeError, Warnings
from gpuledger.collectors.node.owners import Owners
from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process

_MIB = 2**20
_MAX_RESERVE_MIB = 1024
# Calls on a sick GPU can take seconds each, which would cost the healthy ones their samples.
_SLOW_READING_S = 5
_REST_S = 300
_MIG_PROFILE = re.compile(r"\d+g\.\d+gb\S*")
_GRAPHICS_ACTIVITY, _SM_ACTIVITY = 1, 2
_DRIVER_GONE = (
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
)
_GPU_GONE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_TIMEOUT)


class Gpus:
    def __init__(self, root: Path, warnings: Warnings) -> None:
        self._warnings, self._owners = warnings, Owners(root, warnings)
        self._parents: dict[int, Device] = {}
        self._last_devices: dict[int, list[Device]] = {}
        self._resting_until: dict[int, float] = {}
        self._activity = _Activity()
        self._is_open = False
        self.is_library_outdated = False
        """The driver was upgraded, and only a new process can load its library."""
        try:
            self._open()
        except pynvml.NVMLError as error:
            raise NodeError(
                f"The NVIDIA driver cannot be reached ({error}). Check that `nvidia-smi` works "
                "here; a container needs the NVIDIA runtime with the `utility` capability."
            ) from None

    def read(self) -> tuple[GpuReading, ...]:
        try:
            self._open()
            indices = range(pynvml.nvmlDeviceGetCount())
            by_gpu = [self._read_unless_sick(index) for index in indices]
        except pynvml.NVMLError as error:
            self._warnings.once(
                "driver",
                f"the NVIDIA driver is gone ({error}). Readings are NULL until it is back.",
            )
            self.is_library_outdated = error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
            self.close()
            return tuple(each for index in self._last_devices for each in self._blank(index))
        self._warnings.forget("driver")
        self.is_library_outdated = False
        if not any(by_gpu):  # after a reset, the old session may never work again
            self.close()
        readings = tuple(each for index in indices for each in by_gpu[index] or self._blank(index))
        self._owners.keep_only({hold.process.pid for each in readings for hold in each.holds})
        return readings

    def close(self) -> None:
        self._activity.free()
        self._parents.clear()  # the GPUs may come back in another order
        if self._is_open:
            self._is_open = False
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _open(self) -> None:
        if not self._is_open:
            pynvml.nvmlInit()
            self._is_open = True

    def _blank(self, index: int) -> list[GpuReading]:
        return [GpuReading(device) for device in self._last_devices.get(index, [Device(index)])]

    def _read_unless_sick(self, index: int) -> list[GpuReading]:
        started = time.monotonic()
        if started < self._resting_until.get(index, 0):
            return []
        try:
            readings = self._read_gpu(index)
            self._last_devices[index] = [reading.device for reading in readings]
            self._warnings.forget(f"gpu {index}")
        except pynvml.NVMLError as error:
            if error.value in _DRIVER_GONE:
                raise
            self._warnings.once(
                f"gpu {index}", f"GPU {index} cannot be read ({error}). Its readings are NULL."
            )
            readings = []
        if time.monotonic() - started > _SLOW_READING_S:
            self._resting_until[index] = time.monotonic() + _REST_S
            self._warnings.once(
                f"slow {index}", f"GPU {index} is slow to answer, so it is read every {_REST_S} s."
            )
        return readings

    def _read_gpu(self, index: int) -> list[GpuReading]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        parent = self._parents.get(index) or Device(
            index,
            self._ask("the UUID", pynvml.nvmlDeviceGetUUID, handle),
            self._ask("the model", pynvml.nvmlDeviceGetName, handle),
        )
        if parent.gpu_uuid:
            self._parents[index] = parent
        mig_mode = self._ask(None, pynvml.nvmlDeviceGetMigMode, handle)
        if mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            readings = list(self._read_slices(parent, handle)) or [GpuReading(parent)]
        else:
            rates = self._ask("utilisation", pynvml.nvmlDeviceGetUtilizationRates, handle)
            reading = self._read_memory(parent, [handle])._replace(
                util_pct=rates.gpu if rates and rates.gpu <= 100 else None,
                mem_bandwidth_pct=rates.memory if rates and rates.memory <= 100 else None,
                sm_active_pct=self._activity.since_last(parent, handle).get(_SM_ACTIVITY),
            )
            readings = [reading]
        power_mw = self._ask("power", pynvml.nvmlDeviceGetPowerUsage, handle)
        energy_mj = self._ask("energy", pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
        # Power and energy are for the whole board, so only one slice carries them.
        readings[0] = readings[0]._replace(
            power_w=None if power_mw is None else round(power_mw / 1000, 1),
            energy_j=None if energy_mj is None else round(energy_mj / 1000),
        )
        return readings

    def _read_slices(self, parent: Device, handle: Any) -> Iterator[GpuReading]:
        """Walked afresh each time, since repartitioning leaves old handles stale."""
        instances: dict[int, list[Any]] = {}
        for slot in range(
            self._ask("MIG slices", pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0
        ):
            if part := self._ask(None, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot):
                instance = self._ask("MIG slices", pynvml.nvmlDeviceGetGpuInstanceId, part)
                if instance is not None:
                    instances.setdefault(instance, []).append(part)
        for instance, parts in sorted(instances.items()):
            name = self._ask("the MIG profile", pynvml.nvmlDeviceGetName, parts[0])
            profile = _MIG_PROFILE.search(name or "")
            device = parent._replace(
                mig_slice=str(instance), mig_profile=profile[0] if profile else None
            )
            activity = self._activity.since_last(device, handle)
            yield self._read_memory(device, parts)._replace(
                util_pct=activity.get(_GRAPHICS_ACTIVITY), sm_active_pct=activity.get(_SM_ACTIVITY)
            )

    def _read_memory(self, device: Device, handles: list[Any]) -> GpuReading:
        """A slice has a handle for each of its compute instances, which share its memory."""
        read = pynvml.nvmlDeviceGetMemoryInfo
        exact = self._ask(None, read, handles[0], pynvml.nvmlMemory_v2)
        memory = exact or self._ask("memory", read, handles[0])
        total_mib = round(memory.total / _MIB) if memory else None
        holds = tuple(self._holds(handles, total_mib))
        used_mib = round(memory.used / _MIB) if memory and memory.used <= memory.total else None
        if used_mib is not None and not exact:  # the older call counts the driver's reserve as used
            held_mib = sum(hold.mem_mib or 0 for hold in holds)
            if used_mib - held_mib < _MAX_RESERVE_MIB:
                used_mib = held_mib
        return GpuReading(
            device._replace(mem_total_mib=total_mib), None, None, used_mib, holds=holds
        )

    def _holds(self, handles: list[Any], total_mib: float | None) -> Iterator[Hold]:
        listed = {
            entry.pid: entry.usedGpuMemory
            for handle in handles
            for what, call in (
                (None, pynvml.nvmlDeviceGetGraphicsRunningProcesses),
                (None, pynvml.nvmlDeviceGetMPSComputeRunningProcesses),
                ("processes", pynvml.nvmlDeviceGetComputeRunningProcesses),
            )
            for entry in self._ask(what, call, handle) or ()
        }
        for pid, used_bytes in listed.items():
            mem_mib = None if used_bytes is None else round(used_bytes / _MIB)
            is_garbled = bool(mem_mib and total_mib and mem_mib > total_mib)
            process = None if is_garbled else self._owners.identify(pid)
            if process is None:
                self._warnings.once(
                    "pid",
                    f"NVML lists process {pid}, which has ended, is garbled or lies outside this "
                    "PID namespace. Such processes are recorded with no owner.",
                )
            yield Hold(process or Process(), None if is_garbled else mem_mib)

    def _ask(self, what: str | None, call: Callable[..., Any], *arguments: Any) -> Any:
        """`what` is None for something that many GPUs lack, which is worth no warning."""
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            if error.value in _DRIVER_GONE + _GPU_GONE:
                raise
            problem = str(error)
        except (pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
            problem = "the driver does not match nvidia-ml-py"
        if what:
            self._warnings.once(what, f"NVML does not give {what} ({problem}), which stays NULL.")
        return None


class _Activity:
    """GPM counters, on Hopper and later. They give means between two samples."""

    def __init__(self) -> None:
        self._is_supported: dict[int, bool] = {}
        self._last_samples: dict[tuple[int, str | None], Any] = {}

    def since_last(self, device: Device, gpu_handle: Any) -> dict[int, float]:
        key = (device.gpu_index, device.mig_slice)
        earlier, sample = self._last_samples.pop(key, None), None
        try:
            if device.gpu_index not in self._is_supported:
                self._is_supported[device.gpu_index] = False
                support = pynvml.nvmlGpmQueryDeviceSupport(gpu_handle)
                self._is_supported[device.gpu_index] = bool(support.isSupportedDevice)
            if not self._is_supported[device.gpu_index]:
                return {}
            sample = pynvml.nvmlGpmSampleAlloc()
            if device.mig_slice is None:
                pynvml.nvmlGpmSampleGet(gpu_handle, sample)
            else:
                pynvml.nvmlGpmMigSampleGet(gpu_handle, int(device.mig_slice), sample)
            self._last_samples[key] = sample
            return self._between(earlier, sample) if earlier else {}
        except pynvml.NVMLError:
            return {}
        finally:
            self._free(earlier, None if key in self._last_samples else sample)

    def free(self) -> None:
        self._free(*self._last_samples.values())
        self._last_samples.clear()
        self._is_supported.clear()

    @staticmethod
    def _between(earlier: Any, later: Any) -> dict[int, float]:
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 2
        request.sample1, request.sample2 = earlier, later
        metrics = request.metrics[:2]
        metrics[0].metricId, metrics[1].metricId = _GRAPHICS_ACTIVITY, _SM_ACTIVITY
        pynvml.nvmlGpmMetricsGet(request)
        return {
            metric.metricId: round(metric.value, 1)
            for metric in metrics
            if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= round(metric.value, 1) <= 100
        }

    @staticmethod
    def _free(*samples: Any) -> None:
        for sample in filter(None, samples):
            with suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(sample)
