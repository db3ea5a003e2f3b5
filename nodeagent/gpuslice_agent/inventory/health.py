"""Turns a series of driver readings into an inventory that does not flap. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from gpuslice_agent.vendors.vendor import Fault, Reading, Unreadable
from gpuslice_crds import names
from gpuslice_crds.base import Model
from gpuslice_crds.node import Device, NodeSpec

READINGS_TO_BELIEVE = 3
"""How many in a row it takes before a passing error counts, or a fault counts as over."""
FAULTS_CLEARED = f"{names.GROUP}/faults-cleared"
"""An annotation of the GPUNode. Each new value is the administrator's word that its devices have been mended."""


class Inventory(Model):
    """Also the form of inventory.json, which carries faults and lost cards across a restart of the agent."""

    version: Literal[1] = 1
    boot_id: str = ""
    devices: tuple[Device, ...] = ()
    faults: dict[str, str] = Field(default_factory=dict)
    """By UUID."""
    faults_cleared: str = ""
    """The last value of the annotation that was acted on."""
    nameless: tuple[str, ...] = ()
    """What is wrong with the devices that have never been readable, and so have no UUID to be listed by."""


class Health:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._errors: Counter[int] = Counter()
        self._clean: Counter[str] = Counter()

    def note(self, fault: Fault) -> None:
        self._clean[fault.uuid] = 0
        self.inventory = self.inventory.changed(faults={fault.uuid: fault.description} | self.inventory.faults)

    def heed(self, annotations: Mapping[str, str]) -> None:
        word = annotations.get(FAULTS_CLEARED)
        if word and word != self.inventory.faults_cleared:
            self.inventory = self.inventory.changed(faults={}, faults_cleared=word)

    def update(self, readings: Sequence[Reading | Unreadable]) -> None:
        before = self.inventory.devices
        readable = [each for each in readings if isinstance(each, Reading)]
        faults = {
            uuid: description
            for uuid, description in self.inventory.faults.items()
            if not any(self._recovered(each) for each in readable if each.device.uuid == uuid)
        }
        devices, nameless = [], []
        for reading in readings:
            if isinstance(reading, Reading):
                device = reading.device
                self._errors[device.index] = 0
                devices.append(_judged(device, faults.get(device.uuid), reading.needs_reset))
                continue
            # A card that cannot be read stays listed, as its tenants still hold it.
            known = next((each for each in before if each.index == reading.index), None)
            if known is None or any(each.device.uuid == known.uuid for each in readable):
                nameless.append(f"GPU {reading.index} cannot be read: {reading.error}")
            else:
                devices.append(self._doubted(known, reading, faults.get(known.uuid)))
        self.inventory = self.inventory.changed(devices=tuple(devices), faults=faults, nameless=tuple(nameless))

    def _recovered(self, reading: Reading) -> bool:
        """A driver that cannot say whether a reset is due never clears a fault: a reboot does."""
        uuid = reading.device.uuid
        self._clean[uuid] = self._clean[uuid] + 1 if reading.needs_reset is False else 0
        return self._clean[uuid] >= READINGS_TO_BELIEVE

    def _doubted(self, known: Device, failure: Unreadable, fault: str | None) -> Device:
        self._errors[known.index] += 1
        if failure.lost or fault or self._errors[known.index] >= READINGS_TO_BELIEVE:
            return known.changed(healthy=False, reason=", ".join(filter(None, [fault, failure.error])))
        return known


def _judged(device: Device, fault: str | None, needs_reset: bool | None) -> Device:
    reasons = [fault, "the driver asks for a reset" if needs_reset else None]
    return device.changed(healthy=False, reason=", ".join(filter(None, reasons))) if any(reasons) else device


def configured(device: Device, settings: NodeSpec) -> Device:
    """The device under the administrator's settings."""
    if (allocatable_mib := settings.allocatable_mib(device)) != device.allocatable_mib:
        device = device.changed(allocatable_mib=allocatable_mib)
    if device.healthy and not device.allocatable_mib:
        return device.changed(healthy=False, reason="it reports no memory size; set spec.devices[].memoryMiB for it")
    return device
