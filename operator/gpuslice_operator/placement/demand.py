"""What placement is asked for, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpuslice_crds.allocation import AllocationSpec, DeviceSlice, Toleration
from gpuslice_crds.charging import Grant
from gpuslice_crds.pods import Stage
from gpuslice_operator.placement.fleet import DeviceView

Cost = tuple[float, ...]


@dataclass(frozen=True)
class Ask:
    """What one container wants; or one reservation, whose container is empty."""

    spec: AllocationSpec
    container: str = ""
    stage: Stage = field(default_factory=Stage)

    @cached_property
    def fixed_mib(self) -> int | None:
        return self.spec.memory_mib

    def memory_on(self, device: DeviceView) -> int:
        if self.fixed_mib is not None:
            return self.fixed_mib
        return max(1, device.allocatable_mib * (self.spec.memory_percent or 100) // 100)

    def slice_of(self, device: DeviceView, copies: int = 1) -> DeviceSlice:
        return DeviceSlice(
            uuid=device.uuid,
            index=device.index,
            memory_mib=self.memory_on(device) * copies,
            compute=self.spec.compute * copies,
            whole=self.spec.whole,
        )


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


@dataclass(frozen=True)
class Placement:
    node: str
    grants: tuple[Grant, ...]
    cost: Cost
