"""What placement is asked for, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from gpuslice_crds.allocation import AllocationSpec, DeviceSlice, Toleration
from gpuslice_crds.ascend import Template
from gpuslice_crds.charging import Grant, Load
from gpuslice_crds.pods import Stage
from gpuslice_operator.placement.fleet import NO_HOST, DeviceView, Host

if TYPE_CHECKING:
    from gpuslice_operator.placement.allowance import Allowance


@dataclass(frozen=True)
class Ask:
    """What one container wants; or one reservation, whose container is empty."""

    spec: AllocationSpec
    container: str = ""
    stage: Stage = field(default_factory=Stage)
    pods_device: bool = False
    """Whether it must be on the same device as the pod's other asks that say so."""

    @cached_property
    def fixed_mib(self) -> int | None:
        return self.spec.memory_mib

    def memory_on(self, device: DeviceView) -> int:
        return self.load_on(device).memory_mib

    def load_on(self, device: DeviceView, copies: int = 1) -> Load:
        """What its slice takes of the device."""
        mib, whole = self._asked_mib(device), self.spec.whole
        if whole or not device.traits.by_template:
            return Load(mib * copies, self.spec.compute * copies, 1, whole)
        if (chip := device.chip) and (template := self._template_on(device)):
            return Load(template.memory_mib, chip.compute_of(template), 1, False, template.ai_cores, template.ai_cpus)
        # Above the largest template comes the whole NPU, which may well have less than its nominal size.
        nominal = chip.capacity_mib if chip else device.allocatable_mib
        return Load(device.allocatable_mib if mib <= nominal else mib, self.spec.compute, 1, True)

    def slice_of(self, device: DeviceView, copies: int = 1) -> DeviceSlice:
        load, template = self.load_on(device, copies), self._template_on(device)
        held = DeviceSlice(
            uuid=device.uuid, index=device.index, memory_mib=load.memory_mib, compute=load.compute, whole=load.whole
        )
        return held.changed(template=template.name, ai_cores=load.ai_cores, ai_cpus=load.ai_cpus) if template else held

    def _asked_mib(self, device: DeviceView) -> int:
        if self.fixed_mib is not None:
            return self.fixed_mib
        return max(1, device.allocatable_mib * (self.spec.memory_percent or 100) // 100)

    def _template_on(self, device: DeviceView) -> Template | None:
        chip = None if self.spec.whole else device.chip
        return chip.template_for(self._asked_mib(device), self.spec.compute) if chip else None


@dataclass(frozen=True)
class Demand:
    """Asks that are placed on one node, all of them or none."""

    asks: tuple[Ask, ...]
    colocate: bool = False
    """Whether the slices of one ask may share a device."""
    totals: Mapping[str, int] = field(default_factory=dict)
    """What the pod will add to its node's advertised totals."""
    tolerations: tuple[Toleration, ...] | None = None
    """None for a pod, whose taints are its scheduler's business."""
    host: Host = NO_HOST
    allowances: tuple["Allowance", ...] = ()
    """What its namespace's quotas have left."""
    minds_host: bool = False
    """Whether `host` must fit too. Only a plan that the scheduler has yet to check needs that."""


@dataclass(frozen=True)
class Placement:
    node: str
    grants: tuple[Grant, ...]
