"""Huawei Ascend NPUs. It is Huawei's container runtime that creates a container's vNPU, and destroys it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuslice_agent.vendors import pci
from gpuslice_agent.vendors.dcmi import Address, Dcmi, DcmiError
from gpuslice_agent.vendors.vendor import DriverUnavailable, Edits, Fault, Reading, Sample, Unreadable
from gpuslice_agent.vendors.vnpu_sweeper import Sweeper
from gpuslice_crds import names
from gpuslice_crds.allocation import DeviceSlice
from gpuslice_crds.ascend import chip_of
from gpuslice_crds.node import Device

_LIBRARY_FOLDERS = ("usr/local/dcmi", "usr/local/Ascend/driver/lib64/driver")
_CONTROL_NODES = ("dev/davinci_manager", "dev/devmm_svm", "dev/hisi_hdc", "dev/dvpp_cmdlist")
_DRIVER_FILES = (
    "usr/local/Ascend/driver/lib64",
    "usr/local/Ascend/driver/include",
    "usr/local/Ascend/driver/version.info",
    "usr/local/dcmi",
    "usr/local/bin/npu-smi",
    "etc/ascend_install.info",
    "var/queue_schedule",
)
_ALARMS = {1: "a minor alarm", 2: "a major alarm", 3: "a critical alarm"}
_ABSENT = 0xFFFFFFFF
_READINGS_TO_BE_STRAY = 3
"""A vNPU is also idle for a moment while its container starts or ends."""
READINGS_TO_BE_DESTROYED = 10
"""Far longer than from the runtime's making of a vNPU to its container's first process. Also the time between tries."""


class Ascend:
    def __init__(self, sysfs: Path, root: Path, sweeper: Sweeper | None = None) -> None:
        """`root` is the folder of the host under which the driver is installed."""
        self._sysfs = sysfs
        self._root = root
        self._sweeper = sweeper
        self._dcmi: Dcmi | None = None
        self._chips: dict[int, list[Address]] = {}
        """By card. A card that stops answering keeps its places, so that no other NPU's index shifts."""
        self._idle_readings: dict[Address, dict[int, int]] = {}
        """By chip and vNPU: in how many readings in a row no container has used it."""

    def read(self) -> list[Reading | Unreadable]:
        try:
            paths = [self._root / folder / "libdcmi.so" for folder in _LIBRARY_FOLDERS]
            dcmi = self._dcmi = self._dcmi or Dcmi(["libdcmi.so", *paths])
            cards = dcmi.cards()
        except (OSError, DcmiError) as error:
            raise DriverUnavailable(f"DCMI: {error}") from error
        for card in cards:
            self._chips.setdefault(card, [Address(card, 0)])
            with suppress(DcmiError):
                self._chips[card] = dcmi.chips_on(card) or self._chips[card]
        addresses = sorted(address for chips in self._chips.values() for address in chips)
        return _linked([self._read_chip(dcmi, index, at) for index, at in enumerate(addresses)])

    def wait_for_fault(self, seconds: float) -> Fault | None:
        time.sleep(seconds)  # Alarms are a state, which each reading shows.
        return None

    def activity(self, uuid: str) -> Sample:
        return Sample()  # A vNPU has cores of its own, so there is no time to share out.

    def release(self) -> None:
        """DCMI has no call for it."""

    def edits(self, devices: Sequence[Device], slices: Sequence[DeviceSlice] = ()) -> Edits:
        variables = {names.ASCEND_VISIBLE_DEVICES: ",".join(str(device.minor) for device in devices)}
        nodes = [f"dev/davinci{device.minor}" for device in devices]
        if template := next((each.template for each in slices if each.template), None):
            # The runtime adds the vNPU's own node. The chip's would hand the container all of it.
            variables[names.ASCEND_VNPU_SPECS], nodes = template, []
        nodes += filter(self._is_on_host, _CONTROL_NODES)
        mounts = [
            {"hostPath": str(self._root / path), "containerPath": f"/{path}", "options": ["ro", "nosuid", "rbind"]}
            for path in filter(self._is_on_host, _DRIVER_FILES)
        ]
        device_nodes = [{"path": f"/{path}", "hostPath": str(self._root / path)} for path in nodes]
        return Edits({"deviceNodes": device_nodes, "mounts": mounts}, variables)

    def _is_on_host(self, path: str) -> bool:
        """Through the host's first process, since the agent's own container has few of the host's files."""
        return os.access(f"/proc/1/root{self._root / path}", os.F_OK)

    def _read_chip(self, dcmi: Dcmi, index: int, at: Address) -> Reading | Unreadable:
        try:
            health = dcmi.health(at)
            if health == _ABSENT:
                return Unreadable(index, "the NPU is absent", lost=True)
            model, memory = dcmi.chip_name(at), dcmi.memory_mib(at)
            chip = chip_of(model)
            device = Device(
                uuid=dcmi.die_id(at),
                index=index,
                vendor="ascend",
                model=model,
                minor=dcmi.physical_id(at),
                memory_mib=memory,
                allocatable_mib=min(memory, chip.allocatable_mib) if chip else memory,
                healthy=not health,
                reason=f"the driver reports {_ALARMS.get(health, f'health {health}')}" if health else None,
            )
        except DcmiError as error:
            return Unreadable(index, str(error), error.lost)
        processes: dict[int, int] = {}
        with suppress(DcmiError):  # Neither says anything about the chip's health.
            processes = dcmi.processes(at)
        with suppress(DcmiError):
            device = device.changed(numa_node=pci.numa_node(self._sysfs, dcmi.bus_id(at)))
        stranded_mib = self._stranded_mib(dcmi, at, device)
        overdue = [vnpu for vnpu, count in self._idle_readings[at].items() if count % READINGS_TO_BE_DESTROYED == 0]
        if self._sweeper and overdue:
            self._sweeper.sweep(dcmi, at, device.uuid, overdue)
        return Reading(device, processes, stranded_mib=stranded_mib)

    def _stranded_mib(self, dcmi: Dcmi, at: Address, device: Device) -> int:
        """In vNPUs that the runtime made and never destroyed, as after a crash. One of unknown size takes it all."""
        idle: dict[int, str] = {}
        with suppress(DcmiError):  # Not every chip has vNPUs.
            idle = {each.id: each.template for each in dcmi.vnpus(at) if not each.in_use}
        before = self._idle_readings.get(at, {})
        readings = self._idle_readings[at] = {vnpu: before.get(vnpu, 0) + 1 for vnpu in idle}
        chip = chip_of(device.model)
        sizes = {each.name: each.memory_mib for each in chip.templates} if chip else {}
        strays = [template for vnpu, template in idle.items() if readings[vnpu] >= _READINGS_TO_BE_STRAY]
        return min(device.memory_mib, sum(sizes.get(template, device.memory_mib) for template in strays))


def _linked(readings: list[Reading | Unreadable]) -> list[Reading | Unreadable]:
    def with_links(reading: Reading) -> Reading:
        chip, index = chip_of(reading.device.model), reading.device.index
        size = chip.linked if chip else 1
        links = tuple(other for other in range(len(readings)) if other != index and other // size == index // size)
        return replace(reading, device=reading.device.changed(links=links or None))

    return [with_links(each) if isinstance(each, Reading) else each for each in readings]
