"""NVIDIA GPUs, through NVML."""

import ctypes
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pynvml

from gpuslice_agent.vendors import pci
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_agent.vendors.vendor import DriverUnavailable, Edits, Fault, Reading, Unreadable
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_crds.node import Device
from gpuslice_crds.quantity import MIB

log = logging.getLogger(__name__)

# A program's own errors, and notices of errors that the card has contained or mended by itself.
_HARMLESS_XIDS = {13, 31, 43, 45, 68, 109} | {63, 92, 94}
# How a card or driver says that it lacks a feature. None of these is a sign of ill health.
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
}


class Nvidia:
    def __init__(self, sysfs: Path, cdi_dirs: Sequence[Path]) -> None:
        self._sysfs = sysfs
        self._toolkit = Toolkit(cdi_dirs)
        self._initialised = False
        self._events: Any = None
        self._watched: dict[int | None, str] = {}
        """UUIDs by the address of their handle, since a lost card no longer tells its own."""

    def read(self) -> list[Reading | Unreadable]:
        try:
            if not self._initialised:
                pynvml.nvmlInit()
                self._initialised = True
                self._events = _optional(pynvml.nvmlEventSetCreate)
            return [self._read_card(index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            raise DriverUnavailable(f"NVML: {error}") from error

    def wait_for_fault(self, seconds: float) -> Fault | None:
        deadline = time.monotonic() + seconds
        while self._watched and (left := deadline - time.monotonic()) > 0:
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, int(left * 1000))
            except pynvml.NVMLError:  # A timeout; or a lost card, which the next reading shows.
                break
            uuid = self._watched.get(_address(event.device))
            if uuid and event.eventData not in _HARMLESS_XIDS:
                return Fault(uuid, f"Xid {event.eventData}")
            log.info("ignoring Xid %d on %s, which is no fault of the card", event.eventData, uuid)
        time.sleep(max(0, deadline - time.monotonic()))
        return None

    def edits(self, devices: Sequence[Device], slices: Sequence[DeviceSlice] = ()) -> Edits:
        return self._toolkit.edits(devices)

    def _read_card(self, index: int) -> Reading | Unreadable:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            self._watch(handle, uuid)
            in_mig_mode = (_optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
            total, reserved = _memory(handle)
            device = Device(
                uuid=uuid,
                index=index,
                vendor="nvidia",
                model=pynvml.nvmlDeviceGetName(handle),
                minor=_optional(pynvml.nvmlDeviceGetMinorNumber, handle),
                memory_mib=total // MIB,
                allocatable_mib=0 if in_mig_mode else (total - reserved) // MIB,
                numa_node=self._numa_node(handle),
                healthy=not in_mig_mode,
                reason="in MIG mode, which gpuslice leaves alone" if in_mig_mode else None,
            )
            return Reading(device, _processes(handle), _needs_reset(handle))
        except pynvml.NVMLError as error:
            return Unreadable(index, str(error), lost=error.value == pynvml.NVML_ERROR_GPU_IS_LOST)

    def _watch(self, handle: Any, uuid: str) -> None:
        if self._events and self._watched.get(_address(handle)) != uuid:
            _optional(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            self._watched[_address(handle)] = uuid

    def _numa_node(self, handle: Any) -> int | None:
        try:
            return pci.numa_node(self._sysfs, pynvml.nvmlDeviceGetPciInfo(handle).busId)
        except pynvml.NVMLError:
            return None


def _optional(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _UNSUPPORTED:
            return None
        raise


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _memory(handle: Any) -> tuple[int, int]:
    """Total and reserved bytes. Old drivers hide the reserve, and unified memory reports nothing."""
    if memory := _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2):
        return memory.total, memory.reserved
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return memory.total if memory else 0, 0


def _processes(handle: Any) -> dict[int, int]:
    calls = (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses)
    # A process that does both is in both lists, each time with its whole footprint.
    processes = [process for call in calls for process in _optional(call, handle) or []]
    return {process.pid: (process.usedGpuMemory or 0) // MIB for process in processes}


def _needs_reset(handle: Any) -> bool | None:
    fields = _optional(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if fields is None or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
        return None
    return bool(fields[0].value.uiVal != pynvml.NVML_GPU_RECOVERY_ACTION_NONE)
